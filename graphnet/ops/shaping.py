"""Ops that only move values within a row."""

from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Dims, Tensor, describe
from graphnet.ops.axes import Whole, Width, from_end
from graphnet.plugin import Context, Op, register


def _reshape_rows(x: Tensor, dims: Dims) -> Tensor:
    return x.reshape(*x.shape[: x.batched], *dims)


@register("flatten")
class Flatten(Op):
    """All axes as one, in row-major order."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return _reshape_rows(x, (-1,))


@register("reshape")
class Reshape(Op):
    """The same values, in row-major order, in another shape."""

    shape: tuple[Whole, ...] = Field(description="The new shape; one size may be -1, for the rest.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return _reshape_rows(x, self.shape)


@register("transpose")
class Transpose(Op):
    """The axes in another order."""

    axes: tuple[Whole, ...] | None = Field(None, description="The new order; default: reversed.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        if self.axes is None:
            return x.T
        order = [from_end(x, axis) for axis in self.axes]
        if sorted(order) != list(range(-len(x.dims), 0)):
            raise ShapeError(f"`axes` must name each axis of {describe(x.dims)} once")
        return x.transpose(*[0] * x.batched, *order)


@register("slice")
class Slice(Op):
    """A part of one axis, as Python's start:stop:step. The axis stays."""

    start: Whole | None = Field(None, description="The first index; negative counts from the end.")
    stop: Whole | None = Field(None, description="The index to stop before.")
    step: Whole = Field(1, description="The distance between indices; negative runs backwards.")
    axis: Whole = Field(-1, description="The axis to cut.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        if self.step == 0:
            raise ShapeError("`step` cannot be 0")
        later_axes = [slice(None)] * (-1 - from_end(x, self.axis))
        return x[..., self.start : self.stop : self.step, *later_axes]


@register("pad")
class Pad(Op):
    """x, with a margin around its first axes."""

    widths: tuple[tuple[Width, Width], ...] = Field(description="[before, after] for each axis.")
    value: float = Field(0.0, description="What the margin holds.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.pad(x, self.widths, self.value)


@register("concat")
class Concat(Op):
    """The inputs, end to end."""

    axis: Whole = Field(-1, description="The axis along which to join them.")

    def forward(self, ctx: Context, first: Tensor, *others: Tensor) -> Tensor:
        return math.concat([first, *others], from_end(first, self.axis))
