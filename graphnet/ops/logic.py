"""Comparisons and choices, as masks are made of. A condition is 0 or 1."""

from graphnet import math
from graphnet.ir import Tensor
from graphnet.plugin import Context, Op, register


@register("equal")
class Equal(Op):
    """1 where the two inputs are equal."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return math.equal(a, b)


@register("less")
class Less(Op):
    """1 where the first input is below the second."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a < b


@register("less_equal")
class LessEqual(Op):
    """1 where the first input is at most the second."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a <= b


@register("logical_and")
class LogicalAnd(Op):
    """1 where neither input is 0."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a & b


@register("logical_or")
class LogicalOr(Op):
    """1 where either input is not 0."""

    def forward(self, ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        return a | b


@register("logical_not")
class LogicalNot(Op):
    """1 where x is 0."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return ~x


@register("where")
class Where(Op):
    """The second input where the first is not 0, and the third elsewhere."""

    def forward(self, ctx: Context, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
        return math.where(condition, yes, no)
