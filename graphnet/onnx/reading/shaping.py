"""Reads the operators that only move values."""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from graphnet.onnx.reading.call import BATCH, Call, Result, reads, refuse
from graphnet.onnx.reading.draft import Draft
from graphnet.onnx.views import Array, View

_MIXES_ROWS = "the batch must stay the first axis, since graphnet keeps rows apart"


@reads("Identity")
def _identity(call: Call) -> View:
    return call.x


@reads("Cast")
def _cast(call: Call) -> View:
    """Every value is held as a float. The caller keeps whole numbers out of arithmetic."""
    for name in ("to", "saturate", "round_mode"):
        call.attribute(name)
    return call.x


@reads("Shape")
def _shape(call: Call) -> Array:
    shape = np.array([BATCH, *call.x.dims], np.int64)
    return shape[call.attribute("start") : call.attribute("end")]


@reads("Flatten")
def _flatten(call: Call) -> View:
    axis, dims = call.attribute("axis", 1), call.x.dims
    if (end := axis + len(dims) + 1 if axis < 0 else axis) < 1 or prod(dims[: end - 1]) != 1:
        refuse(f"its attribute axis = {axis} is not supported: {_MIXES_ROWS}")
    return call.x.reshaped((prod(dims),))


@reads("Reshape")
def _reshape(call: Call) -> View:
    old, shape = (BATCH, *call.x.dims), call.constant(1).tolist()
    if not call.attribute("allowzero", 0):
        shape = [size or old[axis] for axis, size in enumerate(shape)]
    rows, *dims = shape or [0]
    if rows != -1 and dims.count(-1) == 1 and min(dims) == -1 and 0 not in dims:
        dims[dims.index(-1)] = prod(call.x.dims) // -prod(dims)
    if rows not in (BATCH, call.batch, -1) or prod(dims) != prod(call.x.dims) or BATCH in dims:
        shown = str(shape).replace(str(BATCH), "batch")
        refuse(f"its shape {shown} is not supported: {_MIXES_ROWS}")
    return call.x.reshaped(tuple(dims))


@reads("Squeeze")
def _squeeze(call: Call) -> View:
    dims, numbers = call.x.dims, call.setting("axes", 1)
    if numbers is None and call.batch == 1:
        refuse(f"it needs `axes`: {_MIXES_ROWS}")
    axes = set(map(call.axis, numbers)) if numbers else {a for a, n in enumerate(dims) if n == 1}
    return call.x.reshaped(tuple(size for axis, size in enumerate(dims) if axis not in axes))


@reads("Unsqueeze")
def _unsqueeze(call: Call) -> View:
    dims, numbers = list(call.x.dims), np.ravel(call.setting("axes", 1)).tolist()
    for axis in sorted(call.axis(number, len(dims) + len(numbers)) for number in numbers):
        dims.insert(axis, 1)
    return call.x.reshaped(tuple(dims))


@reads("Transpose")
def _transpose(call: Call) -> View:
    everyone = list(range(len(call.x.dims) + 1))
    order = call.attribute("perm", everyone[::-1])
    if order[0] != 0 or sorted(order) != everyone:
        refuse(f"its attribute perm = {order} is not supported: {_MIXES_ROWS}")
    return call.draft.transposed(call.x, [axis - 1 for axis in order[1:]])


@reads("Concat")
def _concat(call: Call) -> View:
    draft, views = call.draft, [call.varying(place) for place in range(len(call.operands))]
    axis = call.axis(call.attribute("axis"))
    order, names = draft.in_one_order(views)
    name = draft.add("concat", *names, axis=order.index(axis) - len(order))
    return View.of(name, draft.dims(name), order)


@reads("Slice")
def _slice(call: Call) -> View:
    x, starts, ends = call.x, call.setting("starts", 1), call.setting("ends", 2)
    axes, steps = call.setting("axes", 3, range(len(starts))), call.setting("steps", 4)
    for number, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        to_the_end = end == BATCH or end >= (call.batch or 2**31 - 1)
        if number in (0, -len(x.dims) - 1) and (start, step) == (0, 1) and to_the_end:
            continue
        if BATCH in (start, end, step):
            refuse("it depends on the batch size")
        axis = call.axis(number)
        # Unlike Python, ONNX starts a backward slice at 0 if its start lies before that.
        x = _sliced(call.draft, x, axis, slice(max(start, -x.dims[axis]), end, step))
    return x


@reads("Split")
def _split(call: Call) -> Result:
    axis, parts = call.axis(call.attribute("axis", 0)), len(call.node.output)
    call.require("num_outputs", parts)
    sizes = call.setting("split", 1) or [-(-call.x.dims[axis] // parts)] * parts
    bounds = pairwise([0, *accumulate(sizes)])
    return [_sliced(call.draft, call.x, axis, slice(*each)) for each in bounds]


def _sliced(draft: Draft, x: View, axis: int, part: slice) -> View:
    if (picks := range(x.dims[axis])[part]) == range(x.dims[axis]):
        return x
    if not picks:
        refuse("its result is empty")
    x, stop = draft.arranged(x), picks.stop if picks.stop >= 0 else None
    place = x.order.index(axis) - len(x.dims)
    return draft.layer("slice", x, start=picks.start, stop=stop, step=picks.step, axis=place)


@reads("Gather")
def _gather(call: Call) -> View:
    """An embedding, or evenly spaced entries of one axis."""
    draft, table = call.draft, call.given[0]
    if not isinstance(table, View):
        call.require("axis", 0, -table.ndim)
        indices, weight = call.varying(1), table.reshape(len(table), -1)
        options = {"vocabulary": len(weight), "units": weight.shape[1]}
        name = draft.add("embedding", draft.plain(indices), arrays={"weight": weight}, **options)
        return View.of(name, draft.dims(name)).reshaped((*indices.dims, *table.shape[1:]))
    axis, given = call.axis(call.attribute("axis", 0)), call.constant(1)
    picks = np.arange(table.dims[axis])[given.ravel()].tolist()
    step = picks[1] - picks[0] if len(picks) > 1 else 1
    if step < 1 or picks != list(range(picks[0], picks[-1] + 1, step)):
        refuse("its indices must rise in even steps")
    y = _sliced(draft, table, axis, slice(picks[0], picks[-1] + 1, step))
    return y.reshaped((*table.dims[:axis], *given.shape, *table.dims[axis + 1 :]))


@reads("Pad")
def _pad(call: Call) -> View:
    call.require("mode", "constant")
    x, pads = call.draft.arranged(call.x), call.setting("pads", 1)
    [value] = np.ravel(call.setting("value", 2, 0.0)).tolist()
    numbers = call.setting("axes", 3, range(len(x.dims) + 1))
    pairs = zip(numbers, pads[: len(numbers)], pads[len(numbers) :], strict=True)
    widths = {call.axis(number): pair for number, *pair in pairs if any(pair)}
    if min(pads) < 0:
        refuse("negative pads are not supported")
    if not widths:
        return x
    stored = [widths.get(axis, [0, 0]) for axis in x.order]
    last = max(map(x.order.index, widths))
    return call.draft.layer("pad", x, widths=stored[: last + 1], value=value)
