"""Plain functions of each value, and reductions. Imported networks compute with them."""

from typing import Literal

from pydantic import Field

from graphnet import math
from graphnet.ir import Tensor
from graphnet.ops.axes import Integer, from_end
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


@register("expm1")
class Expm1(Op):
    """eˣ − 1, exact near 0."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.expm1(x)


@register("log")
class Log(Op):
    """The natural logarithm."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.log(x)


@register("log1p")
class Log1P(Op):
    """log(1 + x), exact near 0."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.log1p(x)


@register("sin")
class Sin(Op):
    """The sine."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.sin(x)


@register("cos")
class Cos(Op):
    """The cosine."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.cos(x)


@register("floor")
class Floor(Op):
    """The whole number at or below x."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.floor(x)


@register("round")
class Round(Op):
    """The nearest whole number; at a tie, the even one."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.round(x)


@register("sign")
class Sign(Op):
    """−1, 0 or 1."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.sign(x).astype(x.dtype)


@register("power")
class Power(Op):
    """x to a fixed power."""

    exponent: float = Field(description="2 squares x, and 0.5 takes its root.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.sqrt(x) if self.exponent == 0.5 else x**self.exponent


@register("reduce")
class Reduce(Op):
    """The sum, mean, maximum or minimum over some axes of each row."""

    how: Literal["sum", "mean", "max", "min"] = Field(description="What to take.")
    axes: tuple[Integer, ...] = Field((-1,), min_length=1, description="The axes to take it over.")
    keep: bool = Field(False, description="Whether those axes stay, with size 1.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        reduction = {"sum": x.sum, "mean": x.mean, "max": x.max, "min": x.min}[self.how]
        return reduction([from_end(x, axis) for axis in self.axes], self.keep)


@register("cumsum")
class Cumsum(Op):
    """The running sum along one axis."""

    axis: Integer = Field(-1, description="The axis to sum along.")
    reverse: bool = Field(False, description="Whether to start from the end.")
    exclusive: bool = Field(False, description="Whether each sum leaves out its own position.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        def step(before: Tensor, entry: Tensor) -> tuple[Tensor, Tensor]:
            total = before + entry
            return total, before if self.exclusive else total

        # `scan` works along a row's first axis, so that one and `axis` change places.
        x = x.with_rows()
        order, axis = list(range(x.ndim)), from_end(x, self.axis)
        order[1], order[axis] = order[axis], order[1]
        x = x.transpose(order)
        start = math.broadcast_to(math.tensor(0, x.dtype), x.dims[1:])
        sums: Tensor = math.scan(step, start, x, self.reverse)[1]
        return sums.transpose(order)
