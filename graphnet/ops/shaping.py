"""Ops that only move values within a row."""

from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Dims, Tensor, describe
from graphnet.ir.sizes import can_reach
from graphnet.ops.axes import SIZE_HELP, Extent, Integer, from_end, size_from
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

    shape: tuple[Extent, ...] = Field(
        description=f"The new shape. One size may be -1, for the rest, and any {SIZE_HELP}."
    )

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return _reshape_rows(x, tuple(map(size_from, self.shape)))


@register("broadcast")
class Broadcast(Op):
    """x, repeated along its axes of size 1 and along new ones in front."""

    shape: tuple[Extent, ...] = Field(description=f"The new shape. A size may be {SIZE_HELP}.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        dims = tuple(map(size_from, self.shape))
        if not all(can_reach(size, 1) for size in dims):
            raise ShapeError(f"each size of {describe(dims)} must be at least 1")
        return x.expanded(dims)


@register("transpose")
class Transpose(Op):
    """The axes in another order."""

    axes: tuple[Integer, ...] | None = Field(None, description="The new order; default: reversed.")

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

    start: Extent | None = Field(None, description="The first index; negative counts from the end.")
    stop: Extent | None = Field(
        None, description=f"The index to stop before. Either may be {SIZE_HELP}."
    )
    step: Integer = Field(1, description="The distance between indices; negative runs backwards.")
    axis: Integer = Field(-1, description="The axis to cut.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        if self.step == 0:
            raise ShapeError("`step` cannot be 0")
        later_axes = [slice(None)] * (-1 - from_end(x, self.axis))
        start, stop = (None if n is None else size_from(n) for n in (self.start, self.stop))
        return x[..., start : stop : self.step, *later_axes]


@register("pad")
class Pad(Op):
    """x, with a margin around its first axes."""

    widths: tuple[tuple[Extent, Extent], ...] = Field(description="[before, after] for each axis.")
    value: float = Field(0.0, description="What the margin holds.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return math.pad(x, [(size_from(a), size_from(b)) for a, b in self.widths], self.value)


@register("concat")
class Concat(Op):
    """The inputs, end to end."""

    axis: Integer = Field(-1, description="The axis along which to join them.")

    def forward(self, ctx: Context, first: Tensor, *others: Tensor) -> Tensor:
        return math.concat([first, *others], from_end(first, self.axis))
