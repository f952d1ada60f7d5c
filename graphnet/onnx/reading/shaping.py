"""Reads the operators that only move values, and those that make or measure a shape."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
import onnx

from graphnet.ir import Size
from graphnet.ir.sizes import can_match, size_names, typical
from graphnet.onnx.reading.builder import SpecBuilder, refuse
from graphnet.onnx.reading.call import Call, Result, reads
from graphnet.onnx.reading.constants import shape_array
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
    return call.builder.view(np.reshape(number, ())).expanded(tuple(call.setting("shape", 0)))


@reads("Range")
def _range(call: Call) -> View:
    call.attribute("stash_type")
    start, stop, step = (
        call.scalar(name, at) for at, name in enumerate(["start", "limit", "delta"])
    )
    if (start, step) != (0, 1):
        return call.builder.range(stop, start, step)
    if stop == call.batch:
        return row_numbers(call.builder, call.batch)
    return positions(call.builder, stop)


def positions(builder: SpecBuilder, size: int) -> View:
    """range(size). A product of named sizes is stored as two axes, so that it can be split."""
    for rows in map(Size.named, sorted(size_names([size]))):
        if isinstance(columns := exact_quotient(size, rows), Size):
            starts = builder.elementwise(
                "mul", with_new_axis(builder.range(rows), 1), np.array(columns)
            )
            grid = builder.elementwise("add", starts, builder.range(columns))
            return grid.with_axes([tuple(grid.factors)])
    return builder.range(size)


def row_numbers(builder: SpecBuilder, batch: int) -> View:
    """arange(batch), which is stored as 0 and has a `row_step` of 1."""
    return replace(builder.view(np.array(0)), axes=((Factor(batch, BATCH),),), row_step=1)


@reads("Flatten")
def _flatten(call: Call) -> View:
    axis, dims = call.attribute("axis", 1), call.x.dims
    return call.builder.reshaped(call.x, (prod(dims[:axis]), prod(dims[axis:])))


@reads("Reshape")
def _reshape(call: Call) -> View:
    x, dims = call.x, call.setting("shape", 1)
    if not call.attribute("allowzero", 0):
        dims = [x.dims[axis] if size == 0 else size for axis, size in enumerate(dims)]
    if dims.count(-1) == 1:
        dims[dims.index(-1)] = _rest(prod(x.dims), -prod(dims))
    if any(typical(size) < 1 for size in dims):
        refuse(f"its shape {dims} does not fit {list(x.dims)}")
    return call.builder.reshaped(x, tuple(dims))


def _rest(whole: int, known: int) -> int:
    """The size that -1 stands for in a shape whose other sizes multiply to `known`."""
    if not isinstance(known, Size):
        return whole // known
    if (quotient := exact_quotient(whole, known)) is not None:
        return quotient
    number = known.evaluate(dict.fromkeys(known.names, 1))  # as the 3 of batch · 3
    if number < 2 or (quotient := exact_quotient(whole * number, known)) is None:
        raise DifferentSizes(whole, known)
    return quotient // int(number)


@reads("Squeeze")
def _squeeze(call: Call) -> View:
    x, numbers = call.x, call.setting("axes", 1)
    axes = call.axes(numbers) if numbers else [at for at, size in enumerate(x.dims) if size == 1]
    return call.builder.reshaped(x, tuple(size for at, size in enumerate(x.dims) if at not in axes))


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
        x = call.builder.reshaped(call.x, (n, b, b, c // b**2, h, w)).transposed([0, 3, 4, 1, 5, 2])
    else:
        x = call.builder.reshaped(call.x, (n, c // b**2, b, b, h, w)).transposed([0, 1, 4, 2, 5, 3])
    return call.builder.reshaped(x, (n, c // b**2, h * b, w * b))


@reads("SpaceToDepth")
def _space_to_depth(call: Call) -> View:
    (n, c, h, w), b = call.x.dims, call.attribute("blocksize")
    order = (
        [0, 3, 5, 1, 2, 4] if call.require("mode", "DCR", "CRD") == "DCR" else [0, 1, 3, 5, 2, 4]
    )
    x = call.builder.reshaped(call.x, (n, c, h // b, b, w // b, b)).transposed(order)
    return call.builder.reshaped(x, (n, c * b * b, h // b, w // b))


@reads("Concat")
def _concat(call: Call) -> View:
    views = [call.view(at) for at, x in enumerate(call.operands) if 0 not in dims_of(x)]
    axis = call.axis(call.attribute("axis"), views[0].ndim)
    if len(views) == 1:
        return views[0]
    y = call.builder.concat(views, axis)
    if all(x.row_step == 0 for x in views):
        return y
    if axis != y.ndim - 1:
        refuse("it joins the numbers of rows along an axis other than the last")
    return replace(y, row_step=tuple(x.row_step for x in views for _ in range(x.dims[-1])))  # type: ignore[misc]


def stacked(builder: SpecBuilder, operands: Sequence[Operand], axis: int) -> View:
    views = [builder.view(x) for x in operands]
    if any(x.row_step != 0 for x in views):
        refuse("it stacks the numbers of rows")
    axis %= views[0].ndim + 1
    return builder.concat([with_new_axis(x, axis) for x in views], axis)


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
        return stacked(call.builder, items, axis)
    return call.builder.concat(items, call.axis(axis, len(dims_of(items[0]))))
