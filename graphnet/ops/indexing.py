"""Whole numbers: constants, positions, casts and look-ups."""

from typing import Literal

from pydantic import Field, StrictFloat, StrictInt

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Tensor
from graphnet.ir.sizes import can_reach
from graphnet.ops.axes import SIZE_HELP, Extent, Integer, size_from
from graphnet.plugin import Context, Op, register

_Type = Literal["float", "int32", "int64", "bool"]


def from_start(indices: Tensor, size: int) -> Tensor:
    """The indices, with negative ones counted from the end of an axis of `size`."""
    return math.where(indices < 0, indices + size, indices)


@register("constant")
class Constant(Op):
    """One fixed number, or a row's own value of a named size."""

    value: StrictInt | StrictFloat | Literal["inf", "-inf", "nan"] | Extent = Field(
        description=f'A number, "inf", "-inf", "nan", or {SIZE_HELP}.'
    )
    dtype: _Type = Field("float", description="What it is held as.")

    def forward(self, ctx: Context) -> Tensor:
        if self.value in ("inf", "-inf", "nan") or isinstance(self.value, float):
            return math.tensor(float(self.value)).astype(self.dtype)
        return math.tensor(size_from(self.value), self.dtype)


@register("range")
class Range(Op):
    """Whole numbers, as Python's `range`. With a named size, they are a row's positions."""

    start: Extent = Field(0, description=f"The first: a number, or {SIZE_HELP}.")
    stop: Extent = Field(description="What to stop before, likewise.")
    step: Integer = Field(1, description="The distance between them.")

    def forward(self, ctx: Context) -> Tensor:
        start, stop, step = size_from(self.start), size_from(self.stop), self.step
        span = stop - start if step > 0 else start - stop
        if not step or not can_reach(span, 1):
            raise ShapeError(f"there is no number from {start} to {stop} in steps of {step}")
        numbers = math.arange((span - 1) // abs(step) + 1, "int64")
        numbers = numbers if step == 1 else numbers * step
        return numbers if start == 0 else numbers + start


@register("cast")
class Cast(Op):
    """x in another type. A float is cut toward 0, and "bool" gives 1 for all but 0."""

    to: Literal[_Type, "bfloat16"] = Field(description='The new type. "bfloat16" only rounds.')

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return x.astype(self.to)


@register("take")
class Take(Op):
    """Entries of the first input's first axis, by the second. A negative index is from the end."""

    def forward(self, ctx: Context, table: Tensor, indices: Tensor) -> Tensor:
        return math.take(table, from_start(indices, table.dims[0]) if table.dims else indices)
