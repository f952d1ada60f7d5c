"""Activations. Each stays finite, and so does its gradient, however large its input is."""

from math import inf
from typing import ClassVar

from pydantic import Field

from graphnet import math
from graphnet.ir import Tensor
from graphnet.ops.axes import channels, from_end
from graphnet.plugin import Context, Op, register

_NORMAL_PEAK = 0.3989422804014327  # 1 / √2π


class Rectifier(Op):
    """An activation like ReLU, after which a layer needs He initialization."""

    suits: ClassVar[str] = "he"


@register("relu")
class Relu(Rectifier):
    """max(x, 0)."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.maximum(x, 0)


@register("leaky_relu")
class LeakyRelu(Rectifier):
    """x above 0, and slope · x below."""

    slope: float = Field(0.01, description="The slope below 0.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.where(x > 0, x, self.slope * x)


@register("prelu")
class Prelu(Rectifier):
    """A leaky ReLU that learns a slope for each channel."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        slope = ctx.param("slope", [channels(x)], 0.25, is_weight=False)
        return math.where(x > 0, x, slope * x)


@register("elu")
class Elu(Rectifier):
    """x above 0, and alpha · (eˣ − 1) below."""

    alpha: float = Field(1.0, description="How far below 0 it levels off.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        # The branch that is not taken must not overflow, or its gradient would be 0 · ∞.
        below = math.where(x > 0, 0, x)
        return math.where(x > 0, x, self.alpha * math.expm1(below))


@register("softplus")
class Softplus(Rectifier):
    """log(1 + eˣ)."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.softplus(x)


@register("gelu")
class Gelu(Rectifier):
    """x · Φ(x), with the normal distribution Φ taken exactly, by erf."""

    approximate: bool = Field(
        False, description="Whether to use the tanh of a cubic for Φ instead."
    )

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        if self.approximate:
            near = math.clip(x, -10, 10)  # Beyond this tanh is ±1, and a cube might overflow.
            cubic = near * (1 + 0.044715 * near * near)
            return x * (0.5 + 0.5 * math.tanh(cubic * (2 * _NORMAL_PEAK)))
        below = 0.5 + 0.5 * math.erf(x * 0.5**0.5)
        # With the derivative given as one factor, the reverse pass needs to keep only that.
        slope = below + x * math.exp(x * x * -0.5) * _NORMAL_PEAK
        return math.with_derivative(x * below, [x], lambda g: [g * slope])


@register("silu")
class Silu(Rectifier):
    """x · sigmoid(x)."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        gate = math.sigmoid(x)
        slope = gate + x * (gate * (1 - gate))
        return math.with_derivative(x * gate, [x], lambda g: [g * slope])


@register("hard_swish")
class HardSwish(Rectifier):
    """x · hard_sigmoid(x)."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return x * math.clip(x / 6 + 0.5, 0, 1)


@register("clamp")
class Clamp(Rectifier):
    """x, held between two bounds. From 0 to 6, it is ReLU6."""

    min: float | None = Field(None, description="The least value; default: none.")
    max: float | None = Field(None, description="The greatest value; default: none.")

    @property
    def bounds(self) -> tuple[float, float]:
        return -inf if self.min is None else self.min, inf if self.max is None else self.max

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.clip(x, *self.bounds)


@register("hard_sigmoid")
class HardSigmoid(Op):
    """slope · x + offset, held between 0 and 1."""

    slope: float = Field(1 / 6, description="The slope between the bounds.")
    offset: float = Field(0.5, description="The value at 0.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.clip(self.slope * x + self.offset, 0, 1)


@register("sigmoid")
class Sigmoid(Op):
    """1 / (1 + e⁻ˣ)."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.sigmoid(x)


@register("tanh")
class Tanh(Op):
    """The hyperbolic tangent."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.tanh(x)


@register("threshold")
class Threshold(Op):
    """1 above 0, and otherwise 0. No gradient passes through it."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return x > 0


@register("softmax")
class Softmax(Op):
    """eˣ / Σeˣ over the last axis."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.softmax(x, from_end(x, -1))


@register("log_softmax")
class LogSoftmax(Op):
    """x − log Σeˣ over the last axis."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.log_softmax(x, from_end(x, -1))


@register("identity")
class Identity(Op):
    """x, unchanged."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return x


@register("linear")
class Linear(Identity):
    """Another name for `identity`. The layer with weights is `dense`."""
