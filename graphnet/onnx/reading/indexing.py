"""Reads the operators that look values up by indices.

Exporters index a batch with each row's own number, as in `mask[arange(batch), positions]`. Such
indices have a `row_step`, and what is left of them without it is an index within the row.
"""

from dataclasses import replace
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
import onnx

from graphnet.ir import is_named
from graphnet.onnx.reading.arithmetic import combined, counting_rows
from graphnet.onnx.reading.builder import Origin, SpecBuilder, refuse
from graphnet.onnx.reading.call import Call, reads
from graphnet.onnx.reading.constants import is_never_negative
from graphnet.onnx.reading.patterns import unwrapped
from graphnet.onnx.reading.reductions import reduced
from graphnet.onnx.reading.shaping import with_new_axis
from graphnet.onnx.reading.slicing import entry_at, sliced
from graphnet.onnx.views import (
    MIXES_ROWS,
    Array,
    Axis,
    Operand,
    View,
    dims_of,
    has_batch,
    holds_values,
    size_of,
)
from graphnet.ops.axes import size_from


@reads("Gather")
def _gather(call: Call) -> View:
    builder, (table, given) = call.builder, call.given
    axis = call.axis(call.attribute("axis", 0))
    if call.trainable[0] and axis == 0 and isinstance(table, np.ndarray) and table.ndim > 1:
        return _embedding(builder, table, call.view(1))
    x = call.x
    if isinstance(given, np.ndarray) and given.size == 1:
        [index] = given.ravel().tolist()
        index = index if is_never_negative(index) else index + x.dims[axis]
        if not is_named([index, x.dims[axis]]) and not 0 <= index < x.dims[axis]:
            refuse(f"its index {given.item()} is out of range")
        y = entry_at(builder, x, axis, index)
        return y.with_axes([*y.axes[:axis], *[()] * given.ndim, *y.axes[axis:]])
    indices = _by_row(call, given, x.axes[axis])
    before, after = x.axes[:axis], x.axes[axis + 1 :]
    spread = x.with_axes([*before, *[()] * indices.ndim, *after, x.axes[axis]])
    return looked_up(
        builder, spread, indices.with_axes([*[()] * len(before), *indices.axes, *[()] * len(after)])
    )


def _embedding(builder: SpecBuilder, table: Array, indices: View) -> View:
    if indices.row_step != 0:
        refuse(MIXES_ROWS)
    if builder.origin.module:  # A tied table may go by the name of the output layer's weight.
        builder.origin = Origin(builder.origin.module)
    indices = indices.with_name(unwrapped(builder, indices.name, len(table)))
    x, weight = builder.isolated(indices, []), table.reshape(len(table), -1)
    options: dict[str, Any] = {"vocabulary": len(weight), "units": weight.shape[1], "wrap": True}
    y = builder.stored(builder.add("embedding", x.name, arrays={"weight": weight}, **options))
    y = replace(y, axes=(*x.axes, y.axes[-1]), dtype=table.dtype)
    return builder.reshaped(y, (*indices.dims, *table.shape[1:]))


@reads("GatherElements")
def _gather_elements(call: Call) -> View:
    builder, x, indices = call.builder, call.x, call.view(1)
    axis = call.axis(call.attribute("axis", 0))
    for other in set(range(x.ndim)) - {axis}:
        x = sliced(builder, x, other, 0, indices.dims[other])
    return looked_up(builder, _axis_last(x, axis), indices)


@reads("GatherND")
def _gather_nd(call: Call) -> View:
    x, shared = call.x, call.attribute("batch_dims", 0)
    indices, depth = _flat_indices(call, x, shared)
    rest, merged = x.axes[shared + depth :], sum(x.axes[shared : shared + depth], ())
    spread = x.with_axes([*x.axes[:shared], *[()] * (indices.ndim - shared), *rest, merged])
    return looked_up(call.builder, spread, indices.with_axes([*indices.axes, *[()] * len(rest)]))


@reads("ScatterND")
def _scatter_nd(call: Call) -> View:
    call.require("reduction", "none")
    builder, x, updates = call.builder, call.x, call.view(2)
    indices, depth = _flat_indices(call, x, 0)
    by_row = int(indices.row_step != 0)
    rows, rest, places = prod(x.dims[:by_row]), x.dims[depth:], prod(x.dims[by_row:depth])
    if indices.row_step not in (0, places) or (rows != 1 and indices.batch_axis != 0):
        refuse(MIXES_ROWS)
    count = prod(indices.dims[by_row:])
    named = builder.reshaped(
        _wrapped(builder, replace(indices, row_step=0), places), (rows, 1, count)
    )
    matches = builder.elementwise("equal", named, with_new_axis(builder.range(places), 1))
    matches = matches.with_axes([*matches.axes[:2], *[()] * len(rest), matches.axes[2]])
    new = _axis_last(builder.reshaped(updates, (rows, count, *rest)), 1)
    old = builder.reshaped(x, (rows, places, *rest))
    return builder.reshaped(_scattered(builder, old, matches, new), x.dims)


@reads("ScatterElements")
def _scatter_elements(call: Call) -> View:
    call.require("reduction", "none")
    builder, (x, indices, updates) = call.builder, call.views()
    axis = call.axis(call.attribute("axis", 0))
    if any(x.dims[at] != indices.dims[at] for at in range(x.ndim) if at != axis):
        refuse("its indices must cover all its other axes")
    named, new = (
        _axis_last(each, axis) for each in (_wrapped(builder, indices, x.dims[axis]), updates)
    )
    places = builder.range(x.dims[axis])
    places = places.with_axes([*places.axes, *[()] * (x.ndim - axis)])
    return _scattered(builder, x, builder.elementwise("equal", named, places), new)


def _scattered(builder: SpecBuilder, old: View, matches: View, updates: View) -> View:
    """Gives each element the last update that matches it. The updates lie along the last axis."""
    numbers = builder.elementwise("where", matches, builder.range(matches.dims[-1]), -1)
    last = reduced(builder, numbers, "max", [matches.ndim - 1])
    last = last.with_axes(last.axes[:-1])
    is_kept = builder.elementwise("less", last, 0)
    return builder.elementwise("where", is_kept, old, looked_up(builder, updates, last))


def _axis_last(x: View, axis: int) -> View:
    """Moves `axis` to the end, and leaves an axis of size 1 in its place."""
    return x.with_axes([*x.axes[:axis], (), *x.axes[axis + 1 :], x.axes[axis]])


def _flat_indices(call: Call, x: View, first: int) -> tuple[View, int]:
    """Turns points in several axes of `x` into indices of those axes merged.

    Also returns the number of those axes.
    """
    builder, given = call.builder, call.given[1]
    depth = int(dims_of(given)[-1])
    sizes, terms = x.dims[first : first + depth], []
    for at in range(depth):
        if isinstance(given, View):
            step = given.row_step[at] if isinstance(given.row_step, tuple) else given.row_step
            part = replace(entry_at(builder, given, given.ndim - 1, at), row_step=step)
        else:
            part = _by_row(call, given[..., at], x.axes[first + at])
        is_batch = part.row_step != 0 and not holds_values(x.axes[first + at])
        if is_batch and builder.number(part) not in (0, None):  # another row's number
            refuse(MIXES_ROWS)
        if part.row_step == 0 and depth > 1:
            part = _wrapped(builder, part, sizes[at])
        terms.append(combined(builder, "mul", part, np.array(prod(sizes[at + 1 :]))))
    return reduce(partial(combined, builder, "add"), terms).expanded(dims_of(given)[:-1]), depth


def _by_row(call: Call, indices: Operand, axis: Axis) -> View:
    return counting_rows(call, indices) if has_batch(axis) else call.builder.view(indices)


def looked_up(builder: SpecBuilder, table: View, indices: View) -> View:
    """Picks from the last axis of `table`. Its other axes broadcast against those of `indices`."""
    if indices.row_step != 0:
        first, *within = [f for f in table.axes[-1] if f.size != 1]
        if first.is_stored or indices.row_step != size_of(within):
            refuse(MIXES_ROWS)
        table = table.with_axes([*table.axes[:-1], tuple(within)])
        indices = _within_row(builder, indices, size_of(within))
    padded = replace(indices, axes=(*indices.axes, ()), row_step=0)
    result_view, operands = builder.aligned([table, padded], [-1], last=True)
    source, picks = (builder.before_moves(x.name) for x in operands)
    rank, size = len(result_view.stored) - 1, source.dims[-1]
    shared = [at for at in range(rank) if 1 not in (source.dims[at], picks.dims[at])]
    bounds = _range_of(builder, picks)
    if not shared and (bounds or (size == 1 == prod(picks.dims) and builder.number(picks) == 0)):
        source = sliced(builder, source, rank, *bounds) if bounds else source
        inner = source.with_axes(
            source.axes[at] if picks.dims[at] == 1 else source.axes[-1] for at in range(rank)
        )
    elif sum(is_named([source.dims[at]]) for at in [*shared, rank]) > 1:
        inner = _selected(builder, source, replace(picks, dtype=indices.dtype))
    else:
        inner = _taken(builder, source, replace(picks, dtype=indices.dtype), shared)
    y = result_view.through(inner.with_axes([*inner.axes, ()]))
    return replace(y, axes=y.axes[:-1], dtype=table.dtype)


def _within_row(builder: SpecBuilder, indices: View, size: int) -> View:
    """Puts negative indices out of range: they reach into an earlier row, and must not wrap."""
    if _is_never_negative(builder, indices):
        return indices
    if builder.number(indices) is not None:
        refuse(MIXES_ROWS)
    indices = replace(indices, row_step=0)
    is_negative = builder.elementwise("less", indices, 0)
    return replace(
        builder.elementwise("where", is_negative, np.array(size), indices), dtype=indices.dtype
    )


def _taken(builder: SpecBuilder, table: View, indices: View, shared: list[int]) -> View:
    """Looks up with a `take` node. It knows one axis, so the `shared` axes are merged with that."""
    rank, sizes = table.ndim - 1, table.dims
    merged = sorted([*shared, rank], key=lambda at: not is_named([sizes[at]]))
    own = [at for at in range(rank) if at not in shared and sizes[at] != 1]
    if shared:
        inner = _wrapped(builder, indices, sizes[rank])
        flat = builder.view(np.array(0))
        for place, at in enumerate(merged):
            term = inner if at == rank else builder.range(sizes[at])
            term = term if at == rank else term.with_axes([*term.axes, *[()] * (rank - at)])
            stride = np.array(prod(sizes[later] for later in merged[place + 1 :]))
            flat = combined(builder, "add", flat, combined(builder, "mul", term, stride))
        indices = flat
    name = builder.arrange(
        table, [sum((table.axes[at] for at in merged), ()), *(table.axes[at] for at in own)]
    )
    indices = builder.isolated(indices, [])
    y = builder.stored(builder.add("take", name, indices.name))
    own_axes = dict(zip(own, y.axes[len(indices.stored) :], strict=True))
    return y.with_axes(own_axes.get(at, indices.axes[at]) for at in range(rank))


def _selected(builder: SpecBuilder, table: View, indices: View) -> View:
    """Looks up by comparing each index with every position, where named axes cannot be merged."""
    size = table.dims[-1]
    matches = builder.elementwise("equal", _wrapped(builder, indices, size), builder.range(size))
    y = reduced(builder, builder.elementwise("where", matches, table, 0), "sum", [table.ndim - 1])
    return y.with_axes(y.axes[:-1])


def _range_of(builder: SpecBuilder, indices: View) -> tuple[int, int, int] | None:
    """The bounds, if the indices are a rising range along one axis."""
    entry = builder.entries[indices.name]
    if entry.op != "range" or [f.is_stored for f in indices.factors if f.size != 1] != [True]:
        return None
    start, stop, step = (size_from(entry.option(key)) for key in ("start", "stop", "step"))
    return (start, stop, step) if step > 0 and is_never_negative(start) else None


def _is_never_negative(builder: SpecBuilder, indices: View) -> bool:
    """Whether the indices are a number or a rising range that starts at 0 or above."""
    name = builder.before_moves(indices.name).name
    if builder.entries[name].op == "range":
        return _range_of(builder, builder.stored(name)) is not None
    number = builder.number(indices)
    return number is not None and number >= 0


def _wrapped(builder: SpecBuilder, indices: View, size: int) -> View:
    """The indices, with negative ones counted from the end of an axis of `size`."""
    if _is_never_negative(builder, indices):
        return indices
    later = combined(builder, "add", indices, np.array(size))
    return builder.elementwise("where", builder.elementwise("less", indices, 0), later, indices)


@reads("OneHot")
def _one_hot(call: Call) -> View:
    builder, depth = call.builder, int(call.scalar("depth", 1))
    axis, values = call.axis(call.attribute("axis", -1), call.x.ndim + 1), call.constant(2)
    x = builder.cast(call.x, np.dtype(np.int64))
    x = _wrapped(builder, x, depth) if call.opset >= 11 else x
    classes = builder.range(depth)
    classes = classes.with_axes([*classes.axes, *[()] * (x.ndim - axis)])
    is_hot = builder.elementwise("equal", with_new_axis(x, axis), classes)
    return builder.elementwise("where", is_hot, values[1:], values[:1])


@reads("EyeLike")
def _eye(call: Call) -> View:
    builder, (rows, columns), element = call.builder, call.x.dims, call.attribute("dtype")
    shift = np.array(call.attribute("k", 0))
    diagonal = combined(builder, "add", with_new_axis(builder.range(rows), 1), shift)
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element)) if element else call.dtype
    return builder.cast(builder.elementwise("equal", diagonal, builder.range(columns)), dtype)


@reads("Trilu")
def _triangle(call: Call) -> View:
    builder, x = call.builder, call.x
    shift = call.operands[1] if call.has(1) else np.array(0)
    diagonal = combined(builder, "add", with_new_axis(builder.range(x.dims[-2]), 1), shift)
    pair = [diagonal, builder.range(x.dims[-1])]
    is_kept = builder.elementwise(
        "less_equal", *(pair if call.attribute("upper", 1) else pair[::-1])
    )
    return builder.elementwise("where", is_kept, x, 0)
