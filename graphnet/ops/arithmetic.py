"""Arithmetic between nodes. Shapes broadcast as in NumPy, within each row."""

from functools import reduce
from operator import add, mul

from pydantic import Field

from graphnet import math
from graphnet.ir import Tensor
from graphnet.plugin import Context, Op, register


@register("add")
class Add(Op):
    """The sum of two or more inputs."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor, *more: Tensor) -> Tensor:
        return reduce(add, more, a + b)


@register("sub")
class Sub(Op):
    """The first input minus the second."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a - b


@register("mul")
class Mul(Op):
    """The elementwise product of two or more inputs."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor, *more: Tensor) -> Tensor:
        return reduce(mul, more, a * b)


@register("div")
class Div(Op):
    """The first input divided by the second."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a / b


@register("floor_div")
class FloorDiv(Op):
    """The first input divided by the second, rounded down."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a // b


@register("pow")
class Pow(Op):
    """The first input to the power of the second."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a**b


@register("maximum")
class Maximum(Op):
    """The larger of two inputs."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return math.maximum(a, b)


@register("minimum")
class Minimum(Op):
    """The smaller of two inputs."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return math.minimum(a, b)


@register("scale")
class Scale(Op):
    """x · factor + shift."""

    factor: float = Field(description="The number to multiply by.")
    shift: float = Field(0.0, description="The number to add afterwards.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return x * self.factor + self.shift


@register("matmul")
class Matmul(Op):
    """The matrix product of two inputs, within each row, as NumPy's `matmul`."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a @ b
