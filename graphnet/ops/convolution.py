"""Convolutions: the product of an input's windows with a weight."""

from typing import ClassVar

from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Tensor, describe
from graphnet.ir.layout import window_span
from graphnet.ops.axes import PADDING_HELP, Padding, Sizes, channels, padding_widths, per_axis
from graphnet.ops.layers import Biased
from graphnet.plugin import Context, Count, register


class Convolution(Biased):
    """Cross-correlation over the axes before the channels."""

    axes: ClassVar[tuple[str, ...]]

    filters: Count = Field(description="The number of output channels.")
    kernel: Sizes = Field(description="The size of a window: one number, or one for each axis.")
    stride: Sizes = Field(1, description="The distance between windows.")
    padding: Padding = Field("valid", description=PADDING_HELP)
    dilation: Sizes = Field(1, description="The distance between the elements of a window.")
    groups: Count = Field(1, description="Splits channels and filters into separate groups.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        self._check(x)
        kernel = per_axis(x, "kernel", self.kernel)
        stride = per_axis(x, "stride", self.stride)
        dilation = per_axis(x, "dilation", self.dilation)
        span = window_span(kernel, dilation)
        padded = math.pad(x, padding_widths(x, self.padding, span, stride))
        windows = math.windows(padded, kernel, stride, dilation)
        weight = ctx.param("weight", [*kernel, channels(x) // self.groups, self.filters])
        return self.add_bias(ctx, self._product(windows, weight))

    def _product(self, windows: Tensor, weight: Tensor) -> Tensor:
        places, taps = "yxz"[: len(self.axes)], "ijk"[: len(self.axes)]
        if self.groups == 1:
            return math.contract(f"{places}{taps}c, {taps}cf -> {places}f", windows, weight)
        rule = f"{places}{taps}gc, {taps}cgf -> {places}gf"
        grouped = math.contract(rule, self._in_groups(windows), self._in_groups(weight))
        return grouped.reshape(*grouped.shape[:-2], self.filters)

    def _in_groups(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:-1], self.groups, -1)

    def _check(self, x: Tensor) -> None:
        if len(x.dims) != len(self.axes) + 1:
            raise ShapeError(
                f"it needs an input of shape [{', '.join(self.axes)}, channels], "
                f"not {describe(x.dims)}; change the input's shape, or add a `reshape` node"
            )
        if channels(x) % self.groups or self.filters % self.groups:
            raise ShapeError(
                f"`groups` is {self.groups}, which must divide both the {channels(x)} input "
                f"channels and the {self.filters} filters"
            )


@register("conv1d")
class Conv1d(Convolution):
    """Slides filters along [length, channels]."""

    axes = ("length",)


@register("conv2d")
class Conv2d(Convolution):
    """Slides filters over [height, width, channels]."""

    axes = ("height", "width")


@register("conv3d")
class Conv3d(Convolution):
    """Slides filters through [depth, height, width, channels]."""

    axes = ("depth", "height", "width")
