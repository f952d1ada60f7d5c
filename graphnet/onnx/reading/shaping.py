"""Reads the operators that only move values, and those that make or measure a shape."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod

import numpy as np
import onnx

from graphnet.ir import Size, is_named
from graphnet.ir.sizes import can_match, size_names, typical
from graphnet.onnx.reading.call import Call, Result, reads
from graphnet.onnx.reading.constants import is_never_negative, shape_array
from graphnet.onnx.reading.draft import Draft, refuse
from graphnet.onnx.views import (
    BATCH,
    REPEATED,
    Array,
    DifferentSizes,
    Factor,
    Operand,
    View,
    dims_of,
    exact_quotient,
)

_ENDLESS = 2**31 - 1  # Exporters write this bound, or a larger one, for "to the end".


@reads("Identity")
def _identity(call: Call) -> Result:
    return call.operands[0]  # type: ignore[no-any-return]


@reads("Shape")
def _shape(call: Call) -> Array:
    return shape_array(dims_of(call.operands[0])[call.attribute("start") : call.attribute("end")])


@reads("Size")
def _size(call: Call) -> Array:
    return shape_array(prod(dims_of(call.operands[0])))


@reads("ConstantOfShape")
def _filled(call: Call) -> View:
    value = call.attribute("value")
    number = np.float32(0) if value is None else onnx.numpy_helper.to_array(value)
    return call.draft.view(np.reshape(number, ())).expanded(tuple(call.setting("shape", 0)))


@reads("Range")
def _range(call: Call) -> View:
    call.attribute("stash_type")
    start, stop, step = (
        call.scalar(name, at) for at, name in enumerate(["start", "limit", "delta"])
    )
    if (start, step) != (0, 1):
        return call.draft.range(stop, start, step)
    if stop == call.batch:
        return row_numbers(call.draft, call.batch)
    for name in sorted(size_names([stop])):
        if isinstance(inner := exact_quotient(stop, Size.named(name)), Size):
            return _numbered_grid(call.draft, Size.named(name), inner)
    return call.draft.range(stop)


def _numbered_grid(draft: Draft, rows: int, columns: int) -> View:
    """range(rows · columns), with both axes stored: two named sizes cannot be parted again."""
    starts = draft.elementwise("mul", with_new_axis(draft.range(rows), 1), np.array(columns))
    grid = draft.elementwise("add", starts, draft.range(columns))
    return grid.with_axes([tuple(grid.factors)])


def row_numbers(draft: Draft, batch: int) -> View:
    return replace(draft.view(np.array(0)), axes=((Factor(batch, BATCH),),), row_step=1)


@reads("Flatten")
def _flatten(call: Call) -> View:
    axis, dims = call.attribute("axis", 1), call.x.dims
    return call.draft.reshaped(call.x, (prod(dims[:axis]), prod(dims[axis:])))


@reads("Reshape")
def _reshape(call: Call) -> View:
    x, dims = call.x, call.setting("shape", 1)
    if not call.attribute("allowzero", 0):
        dims = [x.dims[axis] if size == 0 else size for axis, size in enumerate(dims)]
    if dims.count(-1) == 1:
        dims[dims.index(-1)] = _rest(prod(x.dims), -prod(dims))
    if any(typical(size) < 1 for size in dims):
        refuse(f"its shape {dims} does not fit {list(x.dims)}")
    return call.draft.reshaped(x, tuple(dims))


def _rest(whole: int, known: int) -> int:
    if not isinstance(known, Size):
        return whole // known
    if (quotient := exact_quotient(whole, known)) is None:
        raise DifferentSizes(whole, known)
    return quotient


@reads("Squeeze")
def _squeeze(call: Call) -> View:
    x, numbers = call.x, call.setting("axes", 1)
    axes = call.axes(numbers) if numbers else [at for at, size in enumerate(x.dims) if size == 1]
    return call.draft.reshaped(x, tuple(size for at, size in enumerate(x.dims) if at not in axes))


@reads("Unsqueeze")
def _unsqueeze(call: Call) -> View:
    x, numbers = call.x, call.setting("axes", 1)
    for axis in sorted(call.axes(numbers, x.ndim + len(numbers))):
        x = with_new_axis(x, axis)
    return x


def with_new_axis(x: View, axis: int) -> View:
    return x.with_axes([*x.axes[:axis], (), *x.axes[axis:]])


@reads("Transpose")
def _transpose(call: Call) -> View:
    everyone = list(range(call.x.ndim))
    if sorted(order := call.attribute("perm", everyone[::-1])) != everyone:
        refuse(f"its attribute perm = {order} must name each axis once")
    return call.x.transposed(order)


@reads("Expand")
def _expand(call: Call) -> View:
    dims = tuple(call.setting("shape", 1))
    x = call.x.widened(len(dims))
    for old, new in zip(x.dims[::-1], dims[::-1], strict=False):
        if 1 not in (old, new) and not can_match(old, new):
            raise DifferentSizes(old, new)
    return x.expanded((1,) * (x.ndim - len(dims)) + dims)


@reads("Tile")
def _tile(call: Call) -> View:
    pairs = zip(call.setting("repeats", 1), call.x.axes, strict=True)
    if 0 in call.setting("repeats", 1):
        refuse("its result is empty")
    return call.x.with_axes((Factor(n, REPEATED), *axis) if n != 1 else axis for n, axis in pairs)


@reads("DepthToSpace")
def _depth_to_space(call: Call) -> View:
    (n, c, h, w), b = call.x.dims, call.attribute("blocksize")
    if call.require("mode", "DCR", "CRD") == "DCR":
        x = call.draft.reshaped(call.x, (n, b, b, c // b**2, h, w)).transposed([0, 3, 4, 1, 5, 2])
    else:
        x = call.draft.reshaped(call.x, (n, c // b**2, b, b, h, w)).transposed([0, 1, 4, 2, 5, 3])
    return call.draft.reshaped(x, (n, c // b**2, h * b, w * b))


@reads("SpaceToDepth")
def _space_to_depth(call: Call) -> View:
    (n, c, h, w), b = call.x.dims, call.attribute("blocksize")
    order = (
        [0, 3, 5, 1, 2, 4] if call.require("mode", "DCR", "CRD") == "DCR" else [0, 1, 3, 5, 2, 4]
    )
    x = call.draft.reshaped(call.x, (n, c, h // b, b, w // b, b)).transposed(order)
    return call.draft.reshaped(x, (n, c * b * b, h // b, w // b))


@reads("Concat")
def _concat(call: Call) -> View:
    views = [call.view(at) for at, x in enumerate(call.operands) if 0 not in dims_of(x)]
    axis = call.axis(call.attribute("axis"), views[0].ndim)
    if len(views) == 1:
        return views[0]
    y = call.draft.concat(views, axis)
    if all(x.row_step == 0 for x in views):
        return y
    if axis != y.ndim - 1:
        refuse("it joins the numbers of rows along an axis other than the last")
    return replace(y, row_step=tuple(x.row_step for x in views for _ in range(x.dims[-1])))  # type: ignore[misc]


def stacked(draft: Draft, operands: Sequence[Operand], axis: int) -> View:
    views = [draft.view(x) for x in operands]
    if any(x.row_step != 0 for x in views):
        refuse("it stacks the numbers of rows")
    axis %= views[0].ndim + 1
    return draft.concat([with_new_axis(x, axis) for x in views], axis)


@reads("Slice")
def _slice(call: Call) -> Operand:
    x, starts, ends = call.x, call.setting("starts", 1), call.setting("ends", 2)
    axes, steps = call.setting("axes", 3, range(len(starts))), call.setting("steps", 4)
    for axis, start, end, step in zip(
        call.axes(axes), starts, ends, steps or [1] * len(axes), strict=True
    ):
        size = x.dims[axis]
        if step < 0 and end in (2**31 - 1, 2**63 - 1):  # ONNX Runtime reads these as no bound.
            end = -end
        lowest, highest = (0, size) if step > 0 else (-1, size - 1)
        first, stop = _bound(start, size, 0, highest), _bound(end, size, lowest, highest)
        if not isinstance(stop - first, Size) and (stop - first) * step <= 0:
            return _empty(x, axis)
        x = sliced(call.draft, x, axis, first, stop, step)
    return x


def _empty(x: View, axis: int) -> Array:
    """Only `Concat` can use it."""
    return np.zeros([int(at != axis) for at in range(x.ndim)], x.dtype)


def _bound(index: int, size: int, lowest: int, highest: int) -> int:
    """Counted from the front. With a named size it is not clipped, so the data must reach it."""
    if not isinstance(index, Size) and abs(index) >= _ENDLESS:
        return highest if index > 0 else lowest
    is_negative = not is_never_negative(index) and is_never_negative(-index)
    index = index + size if is_negative else index
    if is_named([index, highest]):
        return highest if is_never_negative(index - highest) else index
    return min(max(index, lowest), highest)


def sliced(draft: Draft, x: View, axis: int, start: int, stop: int, step: int = 1) -> View:
    """The bounds count from the front, so a backward slice may stop at -1."""
    if (start, stop, step) == (0, x.dims[axis], 1):
        return x
    count = (abs(step) - 1 + (stop - start) * (1 if step > 0 else -1)) // abs(step)
    if all(f.place == REPEATED for f in x.axes[axis]):
        axes = [*x.axes[:axis], (Factor(count, REPEATED),), *x.axes[axis + 1 :]]
        return x.with_axes(axes)
    x = draft.isolated(x, [axis])
    entry, at = draft.entries[x.name], x.position(axis)
    if entry.op == "concat" and entry.option("axis") + len(x.stored) == at and step == 1:
        ends = accumulate((draft.entries[name].dims[at] for name in entry.inputs), initial=0)
        if part := dict(zip(pairwise(ends), entry.inputs, strict=True)).get((start, stop)):
            return x.through(draft.unmoved(part))
    if entry.op == "range" and not entry.options.keys() - {"stop"} and step > 0:
        return x.through(draft.range(stop, start, step))
    if typical(start) < 0 or (typical(stop) < 0 and stop != -1):  # as in 512 - time
        x = draft.isolated(x, [axis], last=True)
        order = [len(x.stored) - 1, *range(len(x.stored) - 1)]
        table = draft.plain(draft.stored(x.name).transposed(order))
        picked = draft.stored(draft.add("take", table, draft.range(stop, start, step).name))
        return x.through(picked.transposed([*range(1, len(order)), 0]))
    stop_ = (
        None
        if (stop == (x.dims[axis] if step > 0 else -1) and is_named(x.stored)) or stop == -1
        else stop
    )
    start_ = (
        start - x.dims[axis]
        if isinstance(start, Size) and not isinstance(start - x.dims[axis], Size)
        else start
    )
    return draft.layer("slice", x, start=start_, stop=stop_, step=step, axis=at - len(x.stored))


def entry_at(draft: Draft, x: View, axis: int, index: int) -> View:
    """x[index] along an axis, which goes."""
    y = sliced(draft, x, axis, index, index + 1)
    return y.with_axes(y.axes[:axis] + y.axes[axis + 1 :])


@reads("Split")
def _split(call: Call) -> Result:
    axis, parts = call.axis(call.attribute("axis", 0)), len(call.node.output)
    call.require("num_outputs", parts)
    whole = call.x.dims[axis]
    each = (whole + parts - 1) // parts
    return tuple(
        _pieces(
            call,
            axis,
            call.setting("split", 1) or [*[each] * (parts - 1), whole - each * (parts - 1)],
        )
    )


def _pieces(call: Call, axis: int, sizes: Sequence[int]) -> list[Operand]:
    bounds = pairwise(accumulate(sizes, initial=0))
    x = call.x
    return [_empty(x, axis) if a == b else sliced(call.draft, x, axis, a, b) for a, b in bounds]


@reads("SplitToSequence")
def _split_to_sequence(call: Call) -> list[Operand]:
    axis, keeps = call.axis(call.attribute("axis", 0)), call.attribute("keepdims", 1)
    whole, split = call.x.dims[axis], call.optional(1)
    if split is None and not keeps:
        return [entry_at(call.draft, call.x, axis, index) for index in range(whole)]
    if split is not None and split.ndim:
        return _pieces(call, axis, split.tolist())
    each = call.scalar("split", 1, 1)
    return _pieces(call, axis, [min(each, whole - start) for start in range(0, whole, each)])


@reads("SequenceEmpty", "SequenceConstruct")
def _sequence(call: Call) -> list[Operand]:
    call.attribute("dtype")
    return call.given


@reads("SequenceAt")
def _sequence_at(call: Call) -> Result:
    return call.operands[0][call.scalar("position", 1)]  # type: ignore[no-any-return]


@reads("SequenceLength")
def _sequence_length(call: Call) -> Array:
    return np.array(len(call.operands[0]))


@reads("SequenceInsert")
def _sequence_insert(call: Call) -> list[Operand]:
    items, at = call.operands[0], call.scalar("position", 2, len(call.operands[0]))
    return [*items[:at], call.operands[1], *items[at:]]


@reads("ConcatFromSequence")
def _concat_from_sequence(call: Call) -> View:
    items, axis = call.operands[0], call.attribute("axis")
    if call.attribute("new_axis", 0):
        return stacked(call.draft, items, axis)
    return call.draft.concat(items, call.axis(axis, len(dims_of(items[0]))))


@reads("Pad")
def _pad(call: Call) -> View:
    draft, x, pads = call.draft, call.x, call.setting("pads", 1)
    mode, value = (
        call.require("mode", "constant", "reflect", "edge", "wrap"),
        call.scalar("value", 2, 0),
    )
    axes = call.axes(call.setting("axes", 3, range(x.ndim)))
    widths = {}
    for axis, *pair in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before, after = (n if typical(n) < 0 else 0 for n in pair)
        x = sliced(draft, x, axis, -before, x.dims[axis] + after)
        if (pair[0] - before, pair[1] - after) != (0, 0):
            widths[axis] = (pair[0] - before, pair[1] - after)
    return (
        padded(draft, x, widths, value) if mode == "constant" else _extended(draft, x, widths, mode)
    )


def padded(draft: Draft, x: View, widths: dict[int, tuple[int, int]], value: float = 0) -> View:
    if not widths:
        return x
    if not np.isfinite(value) or x.dtype.kind != "f":
        ones = draft.view(1.0).expanded(
            tuple(n if at in widths else 1 for at, n in enumerate(x.dims))
        )
        inner = padded(draft, replace(x, dtype=np.dtype(np.float32)), widths)
        return replace(
            draft.elementwise("where", padded(draft, ones, widths), inner, value), dtype=x.dtype
        )
    x = draft.isolated(x, list(widths))
    stored = {x.position(axis): pair for axis, pair in widths.items()}
    return draft.layer(
        "pad", x, widths=[stored.get(at, (0, 0)) for at in range(max(stored) + 1)], value=value
    )


def _extended(draft: Draft, x: View, widths: dict[int, tuple[int, int]], mode: str) -> View:
    """Padding with the input's own values."""
    for axis, (before, after) in widths.items():
        n = x.dims[axis]
        if mode != "edge" and not is_named([n]) and max(before, after) > n - (mode == "reflect"):
            refuse(f"its padding is wider than the axis of {n} that it copies")
        bounds = {
            "edge": [(0, 1), (n - 1, n)],
            "reflect": [(before, 0, -1), (n - 2, n - 2 - after, -1)],
            "wrap": [(n - before, n), (0, after)],
        }[mode]
        first, last = (
            [sliced(draft, x, axis, *each).expanded((*x.dims[:axis], width, *x.dims[axis + 1 :]))]
            if width
            else []
            for each, width in zip(bounds, (before, after), strict=True)
        )
        x = draft.concat([*first, x, *last], axis)
    return x
