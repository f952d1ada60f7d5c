"""Ops that draw random numbers in training, and none at inference."""

from typing import Self

from pydantic import Field, model_validator

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import ROWS, Tensor, describe
from graphnet.ops.axes import Integer, Sizes, Width, from_end, per_axis, positions
from graphnet.plugin import Context, Op, register


@register("dropout")
class Dropout(Op):
    """In training, zeroes values at random and divides the others by 1 − rate."""

    rate: float = Field(0.5, ge=0, lt=1, description="The chance that a value is zeroed.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        if not ctx.training or self.rate == 0:
            return x
        return math.where(ctx.uniform(x.shape) >= self.rate, x * (1 / (1 - self.rate)), 0)


@register("sample_normal")
class SampleNormal(Op):
    """Reads a mean and a log-variance. In training, draws from that normal; else gives the mean."""

    def forward(self, ctx: Context, mean: Tensor, log_variance: Tensor) -> Tensor:
        if mean.dims != log_variance.dims:
            raise ShapeError("the mean and the log-variance need the same shape")
        if not ctx.training:
            return mean
        return mean + math.exp(log_variance / 2) * ctx.normal((ROWS, *mean.dims))


@register("random_flip")
class RandomFlip(Op):
    """In training, mirrors some of the rows along one axis."""

    axis: Integer = Field(-2, description="The axis to mirror; by default an image's width.")
    rate: float = Field(0.5, ge=0, le=1, description="The chance that a row is mirrored.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        later_axes = [slice(None)] * (-1 - from_end(x, self.axis))
        if not ctx.training:
            return x
        return math.where(ctx.uniform([ROWS]) < self.rate, x[..., ::-1, *later_axes], x)


@register("random_crop")
class RandomCrop(Op):
    """Pads with zeros, then cuts a piece from each row: at random in training, else the middle."""

    size: Sizes | None = Field(None, description="The size of the piece; default: the input's.")
    padding: Width | tuple[Width, ...] = Field(0, description="Zeros to add on each side first.")

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if self.size is None and self.padding == 0:
            raise ValueError("give `size` or `padding`; with neither, there is nothing to crop")
        return self

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        size = positions(x) if self.size is None else per_axis(x, "size", self.size)
        padded = math.pad(x, [(width, width) for width in per_axis(x, "padding", self.padding)])
        spare = [whole - piece for whole, piece in zip(positions(padded), size, strict=True)]
        if min(spare) < 0:
            raise ShapeError(f"a piece of {list(size)} does not fit in {describe(padded.dims)}")
        if ctx.training:
            for piece, room in zip(size, spare, strict=True):
                start = math.floor(ctx.uniform([ROWS]) * (room + 1))
                padded = _next_axis_first(math.take(padded, start + math.arange(piece)))
            return padded
        if size == positions(x):
            return x
        middle = [slice(room // 2, room // 2 + n) for n, room in zip(size, spare, strict=True)]
        return padded[..., *middle, :]


def _next_axis_first(x: Tensor) -> Tensor:
    """Rotates the position axes of a batch, since `take` works along the first."""
    return x.transpose(0, *range(2, x.ndim - 1), 1, -1)
