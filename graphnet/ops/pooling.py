"""Pooling: a reduction of each window, over all the axes before the channels."""

from math import inf

from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Dims, Tensor
from graphnet.ir.layout import window_span
from graphnet.ops.axes import PADDING_HELP, Padding, Sizes, padding_widths, per_axis, positions
from graphnet.plugin import Context, Op, register


def _before_channels(x: Tensor) -> Dims:
    """The position axes of `x`. On its windows, the same numbers give the axes of a window."""
    return tuple(range(-1 - len(positions(x)), -1))


class Pool(Op):
    size: Sizes = Field(2, description="The size of a window: one number, or one for each axis.")
    stride: Sizes | None = Field(None, description="The distance between windows; default: size.")
    padding: Padding = Field("valid", description=PADDING_HELP)
    dilation: Sizes = Field(1, description="The distance between the elements of a window.")

    def windows(self, x: Tensor, fill: float = 0.0) -> Tensor:
        size = per_axis(x, "size", self.size)
        stride = size if self.stride is None else per_axis(x, "stride", self.stride)
        dilation = per_axis(x, "dilation", self.dilation)
        span = window_span(size, dilation)
        widths = padding_widths(x, self.padding, span, stride)
        pairs = zip(widths, span, strict=True)
        if self.padding != "same" and any(max(pair) >= extent for pair, extent in pairs):
            raise ShapeError("`padding` must be less than `size`, or a window would hold no input")
        return math.windows(math.pad(x, widths, fill), size, stride, dilation)


@register("max_pool")
class MaxPool(Pool):
    """The largest value in each window, for each channel."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return self.windows(x, -inf).max(_before_channels(x))


@register("avg_pool")
class AvgPool(Pool):
    """The mean of each window, for each channel."""

    count_padding: bool = Field(True, description="Whether padding counts, as zeros, in the mean.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        axes, windows = _before_channels(x), self.windows(x)
        ones = math.broadcast_to(1, (*positions(x), 1))
        count = windows.count(axes) if self.count_padding else self.windows(ones).sum(axes)
        return windows.sum(axes) * (1 / count)


@register("global_avg_pool")
class GlobalAvgPool(Op):
    """The mean of each channel over all positions."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return x.mean(_before_channels(x))
