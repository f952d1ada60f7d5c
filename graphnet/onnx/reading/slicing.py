"""Reads the operators that cut parts from an axis, or add margins to it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from graphnet.ir import Dims, Size, is_named
from graphnet.ir.sizes import typical
from graphnet.onnx.reading.builder import SpecBuilder, refuse
from graphnet.onnx.reading.call import Call, Result, reads
from graphnet.onnx.reading.constants import is_never_negative, slices_of
from graphnet.onnx.views import (
    FLOAT32,
    REPEATED,
    Array,
    Factor,
    Operand,
    View,
)

_ENDLESS = 2**31 - 1  # Exporters write this bound, or a larger one, for "to the end".


@reads("Slice")
def _slice(call: Call) -> Operand:
    x = call.x
    for axis, start, end, step in slices_of(call):
        size = x.dims[axis]
        lowest, highest = (0, size) if step > 0 else (-1, size - 1)
        first, stop = _bound(start, size, 0, highest), _bound(end, size, lowest, highest)
        if not isinstance(stop - first, Size) and (stop - first) * step <= 0:
            return _empty(x, axis)
        x = sliced(call.builder, x, axis, first, stop, step)
    return x


def _empty(x: View, axis: int) -> Array:
    """An empty slice, as a constant. An array cannot have a named size, so that becomes 1."""
    sizes = [1 if is_named([size]) else size for size in x.dims]
    return np.zeros([*sizes[:axis], 0, *sizes[axis + 1 :]], x.dtype)


def _bound(index: int, size: int, lowest: int, highest: int) -> int:
    """A slice's bound, counted from the front. On a named size it is not clipped, but required."""
    if not isinstance(index, Size) and abs(index) >= _ENDLESS:
        return highest if index > 0 else lowest
    is_negative = not is_never_negative(index) and is_never_negative(-index)
    index = index + size if is_negative else index
    if is_named([index, highest]):
        return highest if is_never_negative(index - highest) else index
    return min(max(index, lowest), highest)


def sliced(builder: SpecBuilder, x: View, axis: int, start: int, stop: int, step: int = 1) -> View:
    """x[start:stop:step] along `axis`. Bounds count from the front, so -1 is before the first."""
    if (start, stop, step) == (0, x.dims[axis], 1):
        return x
    count = (abs(step) - 1 + (stop - start) * (1 if step > 0 else -1)) // abs(step)
    if all(f.place == REPEATED for f in x.axes[axis]):
        axes = [*x.axes[:axis], (Factor(count, REPEATED),), *x.axes[axis + 1 :]]
        return x.with_axes(axes)
    x = builder.isolated(x, [axis])
    entry, at = builder.entries[x.name], x.position(axis)
    if entry.op == "concat" and entry.option("axis") + len(x.stored) == at and step == 1:
        ends = accumulate((builder.entries[name].dims[at] for name in entry.inputs), initial=0)
        if part := dict(zip(pairwise(ends), entry.inputs, strict=True)).get((start, stop)):
            return x.through(builder.before_moves(part))
    if entry.op == "range" and not entry.options.keys() - {"stop"} and step > 0:
        return x.through(builder.range(stop, start, step))
    if typical(start) < 0 or (typical(stop) < 0 and stop != -1):
        return _picked(builder, x, axis, builder.range(stop, start, step))
    size = x.dims[axis]
    first = start - size if isinstance(start, Size) and not is_named([start - size]) else start
    last = None if stop == -1 or (stop == size and is_named([size])) else stop
    return builder.layer("slice", x, start=first, stop=last, step=step, axis=at - len(x.stored))


def _picked(builder: SpecBuilder, x: View, axis: int, indices: View) -> View:
    """Slices by a look-up, for a bound such as 512 - time that `slice` would count from the end."""
    x = builder.isolated(x, [axis], last=True)
    others = range(len(x.stored) - 1)
    table = builder.materialized(builder.stored(x.name).transposed([-1, *others]))
    picked = builder.stored(builder.add("take", table, indices.name))
    return x.through(picked.transposed([*(at + 1 for at in others), 0]))


def entry_at(builder: SpecBuilder, x: View, axis: int, index: int) -> View:
    """x[index] along `axis`, without that axis."""
    y = sliced(builder, x, axis, index, index + 1)
    return y.with_axes(y.axes[:axis] + y.axes[axis + 1 :])


@reads("Split")
def _split(call: Call) -> Result:
    axis, parts = call.axis(call.attribute("axis", 0)), len(call.node.output)
    call.require("num_outputs", parts)
    whole = call.x.dims[axis]
    each = (whole + parts - 1) // parts
    even = [*[each] * (parts - 1), whole - each * (parts - 1)]
    return tuple(_pieces(call, axis, call.setting("split", 1) or even))


def _pieces(call: Call, axis: int, sizes: Sequence[int]) -> list[Operand]:
    bounds = pairwise(accumulate(sizes, initial=0))
    x = call.x
    return [_empty(x, axis) if a == b else sliced(call.builder, x, axis, a, b) for a, b in bounds]


@reads("SplitToSequence")
def _split_to_sequence(call: Call) -> list[Operand]:
    axis, keeps = call.axis(call.attribute("axis", 0)), call.attribute("keepdims", 1)
    whole, split = call.x.dims[axis], call.optional(1)
    if split is None and not keeps:
        return [entry_at(call.builder, call.x, axis, index) for index in range(whole)]
    if split is not None and split.ndim:
        return _pieces(call, axis, split.tolist())
    each = call.scalar("split", 1, 1)
    return _pieces(call, axis, [min(each, whole - start) for start in range(0, whole, each)])


@reads("Pad")
def _pad(call: Call) -> View:
    builder, x, pads = call.builder, call.x, call.setting("pads", 1)
    mode = call.require("mode", "constant", "reflect", "edge", "wrap")
    value = call.scalar("value", 2, 0)
    axes = call.axes(call.setting("axes", 3, range(x.ndim)))
    widths = {}
    for axis, *pair in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before, after = (n if typical(n) < 0 else 0 for n in pair)
        x = sliced(builder, x, axis, -before, x.dims[axis] + after)
        if (pair[0] - before, pair[1] - after) != (0, 0):
            widths[axis] = (pair[0] - before, pair[1] - after)
    if mode == "constant":
        return padded(builder, x, widths, value)
    return _extended(builder, x, widths, mode)


def padded(
    builder: SpecBuilder, x: View, widths: dict[int, tuple[int, int]], value: float = 0
) -> View:
    """`x` with (before, after) elements of `value` on each axis in `widths`."""
    if not widths:
        return x
    if not np.isfinite(value) or x.dtype.kind != "f":  # The op's margin is a finite float.
        sizes = tuple(n if at in widths else 1 for at, n in enumerate(x.dims))
        is_inside = padded(builder, builder.view(1.0).expanded(sizes), widths)
        inner = padded(builder, replace(x, dtype=FLOAT32), widths)
        return replace(builder.elementwise("where", is_inside, inner, value), dtype=x.dtype)
    x = builder.isolated(x, list(widths))
    stored = {x.position(axis): pair for axis, pair in widths.items()}
    pairs = [stored.get(at, (0, 0)) for at in range(max(stored) + 1)]
    return builder.layer("pad", x, widths=pairs, value=value)


def _extended(builder: SpecBuilder, x: View, widths: dict[int, tuple[int, int]], mode: str) -> View:
    """Pads with the input's own values: at the "edge", by "reflect" or by "wrap"."""
    for axis, (before, after) in widths.items():
        n = x.dims[axis]
        if mode != "edge" and not is_named([n]) and max(before, after) > n - (mode == "reflect"):
            refuse(f"its padding is wider than the axis of {n} that it copies")
        bounds: dict[str, list[Dims]] = {
            "edge": [(0, 1), (n - 1, n)],
            "reflect": [(before, 0, -1), (n - 2, n - 2 - after, -1)],
            "wrap": [(n - before, n), (0, after)],
        }
        parts = [x]
        for place, width, source in zip((0, 2), (before, after), bounds[mode], strict=True):
            if width:
                dims = (*x.dims[:axis], width, *x.dims[axis + 1 :])
                parts.insert(place, sliced(builder, x, axis, *source).expanded(dims))
        x = builder.concat(parts, axis)
    return x
