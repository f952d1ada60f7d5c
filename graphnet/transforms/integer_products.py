"""Turns the products that read an int8 array into products of integers.

The other factor is rounded to uint8, the sums are int32, and scales bring them back. Both steps
are elementwise, so they fuse into the kernels before and after. A use that the array's scales do
not suit reads its float value instead, which the prepare phase computes once.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from graphnet.ir import Tensor, apply, attributed_to
from graphnet.math import maximum
from graphnet.transforms.approximations import rough_erf, rounding_attention
from graphnet.transforms.bounds import Bounds, bounds_of, zero_padded_image
from graphnet.transforms.program import Program
from graphnet.transforms.stretches import Stretches
from graphnet.transforms.weight_products import (
    WeightProduct,
    behind_views,
    rearranged,
    replayed,
    with_weights_apart,
)

_MOST_TERMS = 2**31 // (255 * 128)  # of a sum that cannot overflow
_LARGEST_POOL = 9  # pixels of a window that is written out
_LEAST_STEP = 1e-30  # so that a vector of equal values is not divided by 0


class _Rounded(NamedTuple):
    """A factor as `(levels - zero) · step + low`, with `step` and `low` on the result's axes."""

    levels: Tensor
    step: Tensor
    zero: int = 0
    low: Tensor | None = None


def with_integer_products(program: Program, dtype: np.dtype[Any]) -> Program:
    program = with_weights_apart(program)
    rewriter = _Rewriter(program.uses, sums_in_floats=dtype == np.float64)
    for tensor in program.tensors:
        with attributed_to(tensor.origin):
            rewriter.add(tensor)
    return program.mapped(rewriter.new.__getitem__, rewriter.new.__getitem__)


class _Rewriter:
    def __init__(self, uses: Counter[Tensor], sums_in_floats: bool):
        self.new: dict[Tensor, Tensor] = {}
        self._uses = uses
        self._sums_in_floats = sums_in_floats  # float64 holds every such sum exactly
        self._stretches = Stretches()
        self._bounds: dict[Tensor, Bounds] = {}
        self._inexact: set[Tensor] = set()  # what follows from an int8 product

    def add(self, tensor: Tensor) -> None:
        self._bounds[tensor] = bounds_of(tensor, self._bounds)
        self._stretches.follow(tensor, self._bounds[tensor])
        if not self._inexact.isdisjoint(tensor.operands):
            self._inexact.add(tensor)
        self.new[tensor] = self._rewritten(tensor)

    def _rewritten(self, tensor: Tensor) -> Tensor:
        if tensor.op == "dequantize":
            return _dequantized(*tensor.operands)
        if (product := WeightProduct.of(tensor, "dequantize")) and _suits_integers(product):
            self._inexact.add(tensor)
            return self._product(tensor, product).with_dims(tensor.dims)
        if tensor.op == "erf" and tensor in self._inexact:
            return rough_erf(self.new[tensor.operands[0]])
        if (image := zero_padded_image(tensor, self._bounds)) is not None:
            return replayed(self.new[image], [tensor.operands[0], tensor])
        operands = tuple(self.new[x] for x in tensor.operands)
        if (
            tensor.op == "take"
            and (table := behind_views(tensor.operands[0]))[0].op == "dequantize"
        ):
            leaf, views = table
            parts = (replayed(x.expanded(leaf.dims), views) for x in leaf.operands)
            return _dequantized(*(apply("take", part, operands[1]) for part in parts))
        made = apply(tensor.op, *operands, **tensor.attrs)
        may_round = tensor.op == "attention" and tensor in self._inexact
        return rounded if may_round and (rounded := rounding_attention(made)) is not None else made

    def _product(self, tensor: Tensor, product: WeightProduct) -> Tensor:
        levels, scale, input_range = product.leaf.operands
        product = product.without_lone_outputs()
        (source, steps), result = product.source, product.result_letters
        ranges = input_range.with_dims((input_range.row_size,))
        if steps:
            is_dynamic = product.leaf.attrs["input"] == "dynamic" or source.loop is not None
            rounded = self._round_image(tensor, source, steps, ranges, is_dynamic)
        else:
            rounded = _round_vectors(self.new[source] * (1 / ranges), product)

        weight, letters = replayed(levels, product.views), product.weight_letters
        kind = "float" if self._sums_in_floats else "int32"
        factors = [x.astype(kind) if kind == "float" else x for x in (rounded.levels, weight)]
        axes = product.x_letters, letters, result
        sums = apply("contract", *factors, axes=axes, over_rows=False)

        summed = tuple(axis for axis, c in enumerate(letters) if c in product.terms)
        totals = rearranged(weight.sum(summed, keepdims=True), letters, result)
        sums = sums - totals * rounded.zero if rounded.zero else sums
        value = sums.astype(float) * rounded.step
        value = value if rounded.low is None else value + rounded.low * totals.astype(float)
        first = tuple(slice(1 if axis in summed else None) for axis in range(len(letters)))
        scales = replayed(scale.expanded(levels.dims), product.views)[first]
        return value * rearranged(scales, letters, result)

    def _round_image(
        self, product: Tensor, image: Tensor, steps: Sequence[Tensor], ranges: Tensor, dynamic: bool
    ) -> _Rounded:
        """One step serves a whole image, since its windows overlap. Zero is one of the levels."""
        is_signed, is_measured = self._bounds[image][0] < 0, not self._stretches.reaches(product)
        pool = None if is_signed or is_measured or dynamic else self._max_pool(image)
        if image.op == "transpose":  # It is rounded as it lies, and moved as bytes.
            axes = image.attrs["axes"]
            ranges = ranges.with_dims(
                tuple(ranges.row_size if a == axes[-1] else 1 for a in range(len(axes)))
            )
            image, steps = image.operands[0], (image, *steps)
        source = pool.source if pool else image
        x = (self.new[source] if is_signed else self._before_relu(source)) * (1 / ranges)
        peak = (abs(x) if is_signed else x).max(tuple(range(1, x.ndim)))
        stretch = maximum(peak, _LEAST_STEP) if dynamic else self._stretches.of(product, peak)
        top = 127 if is_signed else 255
        scale, step = top / stretch, stretch * (1 / top)
        if not is_signed:
            levels = _levels(x, scale)
            if pool:  # Rounding keeps the order, so bytes are pooled. A skip path takes them too.
                levels = pool.of(levels)
                self.new[image] = levels.astype(float) * step * ranges
            return _Rounded(replayed(levels, steps), step)
        pads = [each for each in steps if each.op in ("transpose", "pad")]
        if all(each.op != "pad" for each in pads):
            return _Rounded(replayed(_levels(x, scale, zero=128), steps), step, 128)
        padded = replayed(_levels(x, scale, "int8"), pads)
        return _Rounded(replayed((padded + 128).astype("uint8"), steps[len(pads) :]), step, 128)

    def _max_pool(self, image: Tensor) -> "_MaxPool | None":
        """If a small one makes `image`, from values that are never negative."""
        if image.op != "max" or (windows := image.operands[0]).op != "windows":
            return None
        size, rank = windows.attrs["size"], len(windows.attrs["size"])
        keeps_channels = image.attrs["axes"] == tuple(range(rank, 2 * rank)) and image.dims[rank:]
        if not keeps_channels or prod(size) > _LARGEST_POOL:
            return None
        if (padded := zero_padded_image(image, self._bounds)) is None:
            return _MaxPool(windows.operands[0], (windows,))
        return _MaxPool(padded.operands[0], (padded, windows))

    def _before_relu(self, x: Tensor) -> Tensor:
        """The new `x`, without a ReLU that nothing else reads: unsigned levels stop at 0 anyway."""
        first, *others = x.operands or (x,)
        if self._uses[x] > 1:
            return self.new[x]
        if x.op == "with_derivative":
            return self._before_relu(first)
        if x.op == "maximum" and self._bounds[others[0]] == (0, 0):
            return self.new[first]
        if x.op == "negate" and first.op == "maximum" and first.operands[0].op == "negate":
            [inner], bound = first.operands[0].operands, first.operands[1]
            if self._bounds[inner][0] >= 0:  # A ceiling after the floor, as in ReLU6.
                return -maximum(-self._before_relu(inner), self.new[bound])
        return self.new[x]


class _MaxPool(NamedTuple):
    source: Tensor
    steps: tuple[Tensor, ...]  # from it to its windows

    def of(self, levels: Tensor) -> Tensor:
        """Written out, it is elementwise, so it fuses with the padding after it."""
        windows, size = replayed(levels, self.steps), self.steps[-1].attrs["size"]
        taps = (windows[:, *[slice(None)] * len(size), *tap] for tap in np.ndindex(size))
        return reduce(partial(apply, "maximum"), taps)


def _levels(x: Tensor, scale: Tensor, dtype: str = "uint8", zero: int = 0) -> Tensor:
    scale = scale.with_dims(scale.dims or (1,) * len(x.dims)).expanded(x.dims)
    return apply("quantize", x, scale, dtype=dtype, zero=zero)


def _dequantized(levels: Tensor, scale: Tensor, input_range: Tensor | None = None) -> Tensor:
    value = levels.astype(float) * scale
    return value if input_range is None else value / input_range


def _suits_integers(product: WeightProduct) -> bool:
    """The scale must not vary within a sum, nor the input's range but with the input's channels."""
    if product.leaf.attrs["input"] is None or product.term_count > _MOST_TERMS:
        return False
    _, scale, input_range = product.leaf.operands
    of_scale, of_range = product.strides_of(scale.dims), product.strides_of(input_range.dims)
    if of_scale is None or of_scale.keys() & set(product.terms):
        return False
    if input_range.row_size == 1:
        return True
    channel = product.channel or ""
    return of_range == {channel: 1} and product.sizes(channel) == (input_range.row_size,)


def _round_vectors(x: Tensor, product: WeightProduct) -> _Rounded:
    """Each vector, such as a token's, spreads the 256 levels between its own extremes."""
    letters, result = product.x_letters, product.result_letters
    axes = tuple(1 + letters.index(c) for c in product.terms)
    low, high = x.min(axes, keepdims=True), x.max(axes, keepdims=True)
    step = maximum((high - low) * (1 / 255), _LEAST_STEP)
    levels = _levels(x - low, 1 / step)
    return _Rounded(levels, rearranged(step, letters, result), 0, rearranged(low, letters, result))
