"""Computes on rows of different lengths that are padded to a capacity.

The padding may hold anything, NaN included. An op that combines the positions of a named axis first
masks the padding with its identity, so no row's answer or gradient depends on it. A tensor without
rows counts as real up to the length of the longest row.
"""

from collections.abc import Iterable, Mapping
from functools import cache, reduce
from itertools import pairwise, product
from math import inf, prod
from operator import and_

import numpy as np

from graphnet.ir import Dims, Loop, Size, Tensor, apply, constant, is_named
from graphnet.ir.dtypes import FLOATS
from graphnet.ir.layout import window_span
from graphnet.ir.ragged import LENGTHS
from graphnet.math import arange, equal, minimum, pad, where
from graphnet.transforms.binding import attribute_binder
from graphnet.transforms.loops import carries_and_nexts


class Padder:
    """Builds each tensor's padded form from those of its operands."""

    def __init__(self, capacities: Mapping[str, int], counts_iterations: bool):
        """With `counts_iterations`, a loop stops at the longest row, and not at the capacity."""
        self._capacities = capacities
        self.counts: dict[str, Size] = {}  # as in `Program`
        self.lengths = {
            name: apply("input", name=LENGTHS + name, dims=(), batched=True, dtype="int32")
            for name in capacities
        }
        self.capacity = cache(self._capacity)
        self._bind = attribute_binder(
            self.capacity, self._count if counts_iterations else lambda _: None
        )

    def padded(self, y: Tensor, operands: list[Tensor]) -> Tensor:
        """The padded form of `y`, given those of its operands."""
        match y.op:
            case "size":
                return self._length(y.attrs["size"], per_row=True)
            case "slice":
                return reduce(
                    lambda x, axis: self._sliced(y, x, axis), range(len(y.dims)), *operands
                )
            case "pad":
                return reduce(
                    lambda x, axis: self._spread(y, x, axis), range(len(y.dims)), *operands
                )
            case "reshape":
                return self._reshaped(y, *operands)
            case "windows":
                dims = self._image_dims(y, y, operands[0].dims)
                return self._fitted(apply(y.op, _resized(operands[0], dims), **y.attrs), y.dims)
            case "col2im":
                [windows] = y.operands
                attrs = {**y.attrs, "dims": self._image_dims(y, windows, self._dims(y.dims))}
                masked = self._masked(windows, operands[0], range(len(y.attrs["size"])))
                return self._fitted(apply(y.op, masked, **attrs), y.dims)
            case "loop" if is_named([y.attrs["of"].length]):
                operands = self._held_past_the_end(y, operands)
            case "sum" | "max" | "contract" | "scatter_add":
                operands = self._without_padding(y, operands)
        return apply(y.op, *operands, **self._bind(y.attrs))

    def position_in(self, loop: Loop) -> Tensor:
        """For the body of `loop`: the current position in each row, clamped to the row's last."""
        bound, last = self._bind({"loop": loop})["loop"], self._length(loop.length - 1, True)
        return apply("element", minimum(arange(bound.length, "int32"), last), loop=bound)

    def _capacity(self, size: int) -> int:
        """The largest value that `size` can take within the capacities."""
        if not isinstance(size, Size):
            return size
        # A remainder is largest a little below a name's capacity, and a difference where one of
        # its names is least. So each name is tried near both ends of its range.
        names, near = sorted(size.names), np.arange(min(self._capacities.values()))
        corners = product(*((1 + near, self._capacities[name] - near) for name in names))
        values = (size.evaluate(dict(zip(names, corner, strict=True))) for corner in corners)
        return max(1, *(int(each.max()) for each in values))

    def _count(self, size: Size) -> str:
        self.counts[name := f"longest/{size}"] = size
        return name

    def _dims(self, dims: Dims) -> Dims:
        return tuple(map(self.capacity, dims))

    def _fitted(self, x: Tensor, dims: Dims) -> Tensor:
        return _resized(x, self._dims(dims))

    def _length(self, size: int, per_row: bool) -> Tensor:
        """Each row's value of `size`, or else the largest of the batch."""
        if not isinstance(size, Size):
            return constant(size, (), "int32")
        lengths: Tensor = size.evaluate(self.lengths)
        return lengths if per_row else lengths.astype(float).max(0).astype("int32")

    def _masked(self, source: Tensor, x: Tensor, axes: Iterable[int], fill: float = 0) -> Tensor:
        """`x`, the padded form of `source`, with `fill` in the padding of those axes."""
        reals = [
            _along(arange(x.dims[axis], "int32"), axis, x) < self._length(size, x.batched)
            for axis in axes
            if isinstance(size := source.dims[axis], Size)
        ]
        return selected(reduce(and_, reals), x, constant(fill, (), x.dtype)) if reals else x

    def _without_padding(self, y: Tensor, operands: list[Tensor]) -> list[Tensor]:
        """Masks the operands of a reduction or a product along the axes that it combines."""

        def combined(side: int) -> Iterable[int]:
            if y.attrs["over_rows"]:
                return range(len(operands[side].dims))
            if y.op == "contract":
                letters, result = y.attrs["axes"][side], y.attrs["axes"][2]
                return [axis for axis, letter in enumerate(letters) if letter not in result]
            return range(len(operands[1].dims)) if y.op == "scatter_add" else y.attrs["axes"]

        fill = 0 if y.op != "max" else -inf if y.dtype in FLOATS else np.iinfo(y.dtype).min
        sides = range(2 if y.op == "contract" else 1)
        masked = [self._masked(y.operands[i], operands[i], combined(i), fill) for i in sides]
        return masked + operands[len(masked) :]

    def _held_past_the_end(self, node: Tensor, operands: list[Tensor]) -> list[Tensor]:
        """Keeps a row's carries unchanged in the iterations past its length."""
        half, loop = len(carries_and_nexts(node)[0]), self._bind(node.attrs)["of"]
        reals = arange(loop.length, "int32") < self._length(node.attrs["of"].length, per_row=True)
        is_real = apply("element", reals, loop=loop)
        carries, nexts = operands[:half], operands[half:]
        return carries + [selected(is_real, *pair) for pair in zip(nexts, carries, strict=True)]

    def _sliced(self, y: Tensor, x: Tensor, axis: int) -> Tensor:
        """Does the part of the slice `y` that runs along one axis."""
        start, step = y.attrs["starts"][axis], y.attrs["steps"][axis]
        size = self.capacity(y.dims[axis])
        last = start + step * (size - 1)
        if isinstance(start, Size) or last < 0:
            return _taken(x, self._length(start, True) + step * arange(size, "int32"), axis)
        x = _resized(x, _replaced(x.dims, axis, max(x.dims[axis], start + 1, last + 1)))
        return apply("slice", x, **_one_axis(x, axis, start, step, size))

    def _spread(self, y: Tensor, x: Tensor, axis: int) -> Tensor:
        """Does the part of the pad `y` that runs along one axis."""
        [source], size = y.operands, self.capacity(y.dims[axis])
        start, step = y.attrs["starts"][axis], y.attrs["steps"][axis]
        if (start, step, y.dims[axis]) == (0, 1, source.dims[axis]):
            return x
        last = start + step * (x.dims[axis] - 1)
        if not isinstance(start, Size) and last >= 0:
            places = _one_axis(x, axis, start, step, max(size, start + 1, last + 1))
            spread = apply("pad", self._masked(source, x, [axis]), **places)
            return _resized(spread, _replaced(x.dims, axis, size))
        distance = arange(size, "int32") - self._length(start, True)
        index, length = distance // step, self._length(source.dims[axis], x.batched)
        is_hit = equal(index * step, distance) & (index >= 0) & (index < length)
        return selected(_along(is_hit, axis, x), _taken(x, index, axis), constant(0, (), x.dtype))

    def _reshaped(self, y: Tensor, x: Tensor) -> Tensor:
        """Treats a named axis and the axes after it as one run of elements, padded at its end."""
        old, new = (self._runs(dims) for dims in (y.operands[0].dims, y.dims))
        return (x if old == new else _resized(x.with_dims(old), new)).with_dims(self._dims(y.dims))

    def _runs(self, dims: Dims) -> Dims:
        cuts = [0, *(axis for axis, size in enumerate(dims) if isinstance(size, Size)), len(dims)]
        return tuple(prod(self._dims(dims[a:b])) for a, b in pairwise(cuts))

    def _image_dims(self, y: Tensor, windows: Tensor, least: Dims) -> Dims:
        """The dims of an image that has room for all the padded windows."""
        window = zip(
            y.attrs["stride"], window_span(y.attrs["size"], y.attrs["dilation"]), strict=True
        )
        spans = [
            (self.capacity(count) - 1) * stride + span
            for count, (stride, span) in zip(windows.dims, window, strict=False)
        ]
        return (*map(max, spans, least), *least[len(spans) :])


def selected(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """Like `where`, but a narrow type such as bool is not promoted."""
    return where(condition, yes, no).astype(yes.dtype)


def _along(line: Tensor, axis: int, x: Tensor) -> Tensor:
    """Reshapes a vector so that it broadcasts along that axis of `x`."""
    return line.with_dims((*line.dims, *[1] * (len(x.dims) - axis - 1)))


def _replaced(dims: Dims, axis: int, size: int) -> Dims:
    return (*dims[:axis], size, *dims[axis + 1 :])


def _one_axis(x: Tensor, axis: int, start: int, step: int, size: int) -> dict[str, Dims]:
    rank = len(x.dims)
    starts, steps = _replaced((0,) * rank, axis, start), _replaced((1,) * rank, axis, step)
    return {"starts": starts, "steps": steps, "dims": _replaced(x.dims, axis, size)}


def _taken(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    order = (axis, *range(axis), *range(axis + 1, len(x.dims)))
    taken = apply("take", apply("transpose", x, axes=order), indices)
    return apply("transpose", taken, axes=tuple(map(order.index, range(len(order)))))


def _resized(x: Tensor, dims: Dims) -> Tensor:
    """Cuts or pads `x` at the end of each axis, to give it these dims."""
    kept = tuple(map(min, x.dims, dims))
    if kept != x.dims:
        x = apply("slice", x, starts=(0,) * len(dims), steps=(1,) * len(dims), dims=kept)
    return pad(x, [(0, size - have) for size, have in zip(dims, kept, strict=True)])
