"""Ops that change the number of positions: transposed convolutions and interpolation."""

from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Dims, Tensor, apply, describe, is_named
from graphnet.ir.layout import window_span
from graphnet.ir.sizes import can_reach
from graphnet.ops.axes import Padding, Sizes, Width, channels, padding_widths, per_axis, positions
from graphnet.ops.convolution import Convolution
from graphnet.plugin import Context, Op, register

Factor = Annotated[float, Field(gt=0)]


class TransposedConvolution(Convolution):
    """The transpose of a convolution: each position adds a whole window to the output."""

    stride: Sizes = Field(1, description="The distance between windows, in the output.")
    padding: Padding = Field(
        "valid",
        description='What to cut from the output\'s edges, given as for `conv2d`. With "same" the '
        "output is `stride` times the input.",
    )
    output_padding: Width | tuple[Width, ...] = Field(
        0, description="Positions to add at the end of each axis."
    )

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        self._check(x)
        kernel = per_axis(x, "kernel", self.kernel)
        stride = per_axis(x, "stride", self.stride)
        dilation = per_axis(x, "dilation", self.dilation)
        span = window_span(kernel, dilation)
        weight = ctx.param("weight", [*kernel, channels(x) // self.groups, self.filters])
        sizes = [(n - 1) * step + s for n, step, s in zip(positions(x), stride, span, strict=True)]
        whole = apply(
            "col2im",
            self._windows(x.with_rows(), weight),
            dims=(*sizes, self.filters),
            size=kernel,
            stride=stride,
            dilation=dilation,
        )
        return self.add_bias(ctx, _cropped(whole, self.margins(x, span, stride)))

    def _windows(self, x: Tensor, weight: Tensor) -> Tensor:
        places, taps = "yxz"[: len(self.axes)], "ijk"[: len(self.axes)]
        if self.groups == 1:
            # In this order the product is a convolution's input gradient, and gets those kernels.
            swapped = weight.transpose(*range(len(taps)), -1, -2)
            return math.contract(f"{places}c, {taps}fc -> {places}{taps}f", x, swapped)
        rule = f"{places}gc, {taps}cgf -> {places}{taps}gf"
        grouped = math.contract(rule, self._in_groups(x), self._in_groups(weight))
        return grouped.reshape(*grouped.shape[:-2], self.filters)

    def margins(self, x: Tensor, span: Dims, stride: Dims) -> list[tuple[int, int]]:
        """What to cut before and after, on each axis. A negative margin is added instead."""
        if self.padding == "same":
            totals = [extent - step for extent, step in zip(span, stride, strict=True)]
            widths = [(max(total, 0) // 2, total - max(total, 0) // 2) for total in totals]
        else:
            widths = padding_widths(x, self.padding, span, stride)
        extra = per_axis(x, "output_padding", self.output_padding)
        return [(before, after - n) for (before, after), n in zip(widths, extra, strict=True)]


def _cropped(x: Tensor, margins: list[tuple[int, int]]) -> Tensor:
    x = math.pad(x, [(0, max(-after, 0)) for _, after in margins])
    if not all(can_reach(n - max(b, 0), a + 1) for n, (a, b) in zip(x.dims, margins, strict=False)):
        raise ShapeError(f"`padding` would leave nothing of the output, {describe(x.dims)}")
    return x[:, *(slice(before, -after if after > 0 else None) for before, after in margins)]


@register("conv_transpose1d")
class ConvTranspose1d(TransposedConvolution):
    """The transpose of `conv1d`: with a stride, it lengthens [length, channels]."""

    axes = ("length",)


@register("conv_transpose2d")
class ConvTranspose2d(TransposedConvolution):
    """The transpose of `conv2d`: with a stride, it enlarges [height, width, channels]."""

    axes = ("height", "width")


@register("conv_transpose3d")
class ConvTranspose3d(TransposedConvolution):
    """The transpose of `conv3d`."""

    axes = ("depth", "height", "width")


@register("resize")
class Resize(Op):
    """Interpolates along the axes before the channels, as PyTorch's `interpolate` does."""

    scale: Factor | tuple[Factor, ...] | None = Field(
        None, description="Multiplies each size, rounding down: one number, or one for each axis."
    )
    size: Sizes | None = Field(None, description="The new size: one number, or one for each axis.")
    mode: Literal["nearest", "linear"] = Field("nearest", description="How to interpolate.")
    align_corners: bool = Field(
        False, description='With "linear", whether the first and last positions keep their values.'
    )

    @model_validator(mode="after")
    def _is_one_resizing(self) -> Self:
        if (self.scale is None) == (self.size is None):
            raise ValueError("give either `scale` or `size`")
        if self.align_corners and self.mode != "linear":
            raise ValueError('`align_corners` needs the mode "linear"')
        return self

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        y = x.with_rows()
        # The last axis goes first, while the others are still small.
        for axis, (new, old) in reversed(list(enumerate(self.ratios(x)))):
            size = y.dims[axis] * new // old
            if not can_reach(size, 1):
                raise ShapeError(f"`scale` would leave nothing of {describe(x.dims)}")
            if size != y.dims[axis]:
                y = self._resized(y, axis, size, new, old)
        return y

    def ratios(self, x: Tensor) -> list[tuple[int, int]]:
        """Each axis's scale, as a numerator and a denominator. Whole numbers round exactly."""
        if self.size is not None:
            return list(zip(per_axis(x, "size", self.size), positions(x), strict=True))
        assert self.scale is not None
        scales = per_axis(x, "scale", self.scale)
        return [Fraction(scale).limit_denominator(10**6).as_integer_ratio() for scale in scales]

    def _resized(self, x: Tensor, axis: int, size: int, new: int, old: int) -> Tensor:
        before, length, after = x.dims[:axis], x.dims[axis], x.dims[axis + 1 :]
        if self.mode == "nearest" and not is_named([length]) and new % old == 0:
            repeated = x.with_dims((*before, length, 1, *after))
            repeated = repeated.expanded((*before, length, new // old, *after))
            return repeated.with_dims((*before, size, *after))
        if self.mode == "nearest":
            # PyTorch finds the source in float32, which settles the ties.
            step = math.tensor(old, "float32") / math.tensor(new, "float32")
            source = (math.arange(size, "float32") * step).astype("int64")
            return _taken(x, math.minimum(source, length - 1), axis)
        index = math.arange(size, "int64")
        if self.align_corners:
            source, unit = index * (length - 1), math.maximum(size - 1, 1)
        else:  # The centres of the positions keep their places.
            source, unit = math.maximum((2 * index + 1) * old - new, 0), math.tensor(2 * new, int)
        lower = source // unit
        share = ((source - lower * unit) / unit).with_dims((size, *[1] * len(after)))
        low, high = _taken(x, lower, axis), _taken(x, math.minimum(lower + 1, length - 1), axis)
        return low * (1 - share) + high * share


def _taken(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Looks up along `axis`. `take` works along a row's first axis, so the two are swapped."""
    order = list(range(x.ndim))
    order[1], order[axis + 1] = axis + 1, 1
    return math.take(x.transpose(order), indices).transpose(order)
