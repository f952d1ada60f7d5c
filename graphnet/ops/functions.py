"""Plain functions of each value, and reductions. Imported networks compute with them."""

from typing import Literal

from pydantic import Field

from graphnet import math
from graphnet.ir import Tensor
from graphnet.ops.axes import Whole, from_end
from graphnet.plugin import Context, Op, register


@register("abs")
class Abs(Op):
    """|x|."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.abs(x)


@register("erf")
class Erf(Op):
    """The error function."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.erf(x)


@register("exp")
class Exp(Op):
    """eˣ."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.exp(x)


@register("power")
class Power(Op):
    """x to a fixed power."""

    exponent: float = Field(description="2 squares x, and 0.5 takes its root.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.sqrt(x) if self.exponent == 0.5 else x**self.exponent


@register("reduce")
class Reduce(Op):
    """The sum, mean or maximum over some axes of each row. Those axes go."""

    how: Literal["sum", "mean", "max"] = Field(description="What to take.")
    axes: tuple[Whole, ...] = Field((-1,), min_length=1, description="The axes to take it over.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        reduction = {"sum": x.sum, "mean": x.mean, "max": x.max}[self.how]
        return reduction([from_end(x, axis) for axis in self.axes])
