"""Generates the checks of the caller's arrays, and the copies between those and the workspace."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.llvm.code import BOOL, F32, F64, I32, VOID, Function, Integer, Type, Value
from graphnet.graph import Graph
from graphnet.native.objects import Constants
from graphnet.native.signature import Status

BYTE = Type("i8")
_RANGES = {"bool": (0, 1), "int32": (-(2**31), 2**31 - 1)}

Conversion = Callable[[Value, Integer], Value]  # from an element and its place in the last axis


class Strided(NamedTuple):
    """Memory for an array of the shape [rows, *room], of which a corner may be in use."""

    start: Value
    type: Type
    room: Sequence[Integer]
    pitch: int | None = None  # from row to row, if something lies between them

    @property
    def strides(self) -> list[Integer]:
        strides = [product(self.room[axis:]) for axis in range(len(self.room) + 1)]
        return strides if self.pitch is None else [self.pitch, *strides[1:]]


def product(sizes: Sequence[Integer]) -> Integer:
    return prod(sizes)


def fail_if(condition: Value, status: Status) -> None:
    condition.code.return_if(condition, condition.code.constant(I32, status))


def fail_on(status: Value) -> None:
    """Returns `status` from the generated function, unless it is OK."""
    status.code.return_if(status.differs(Status.OK), status)


def clear(start: Value, size: Integer) -> None:
    code = start.code
    zero, is_volatile = code.constant(BYTE, 0), code.constant(BOOL, False)
    code.call(VOID, "llvm.memset.p0.i64", start, zero, code.integer(size), is_volatile)


def copy_bytes(source: Value, target: Value, size: Integer) -> None:
    code = source.code
    is_volatile = code.constant(BOOL, False)
    code.call(VOID, "llvm.memcpy.p0.p0.i64", target, source, code.integer(size), is_volatile)


def copy(
    source: Strided, target: Strided, shape: Sequence[Integer], convert: Conversion | None = None
) -> None:
    """Copies the corner `shape` of an array. Axes that are contiguous on both sides are merged."""
    code = source.start.code
    axes = list(zip(shape, source.strides, target.strides, strict=True))
    run: Integer = 1
    while axes and not convert and _same(run, axes[-1][1]) and _same(run, axes[-1][2]):
        run = run * axes.pop()[0]

    def nest(level: int, read: Value, write: Value, index: Integer) -> None:
        if level < len(axes):
            extent, read_stride, write_stride = axes[level]
            with code.loop(0, extent) as each:
                moved = read.at(source.type, each.index * read_stride)
                nest(level + 1, moved, write.at(target.type, each.index * write_stride), each.index)
        elif not convert and source.type == target.type:
            copy_bytes(read, write, run * source.type.itemsize)
        else:
            with code.loop(0, run) as each:
                value = read.at(source.type, each.index).load(source.type)
                value = convert(value, index) if convert else value
                write.at(target.type, each.index).store(value.convert(target.type))

    nest(0, source.start, target.start, 0)


def _same(a: Integer, b: Integer) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a == b


def from_bfloat16(bits: Value, _: Integer) -> Value:
    return (bits.convert(I32) << 16).cast("bitcast", F32)


def rescaling(moments: NDArray[np.float64], constants: Constants) -> Conversion:
    """Undoes a standardisation, by means and deviations for each place or for all."""

    def rescaled(value: Value, place: Integer) -> Value:
        mean, std = (_entry(value.code, constants, x, place) for x in moments)
        return value.convert(F64) * std + mean

    return rescaled


def standardising(statistics: NDArray[np.float64], constants: Constants) -> Conversion:
    """Clips and standardises each variable of a forecast, as `Series.standardised` does."""

    def standardised(value: Value, place: Integer) -> Value:
        low, high, mean, std = (_entry(value.code, constants, x, place) for x in statistics)
        return (clipped(value.convert(F64), low, high) - mean) / std

    return standardised


def clipped(value: Value, low: Value | float, high: Value | float) -> Value:
    return (value < low).select(low, (value > high).select(high, value))


def _entry(code: Function, constants: Constants, table: NDArray[Any], at: Integer) -> Value:
    """Loads `table[at]`, or the only entry if there is just one."""
    start = constants.pointer(code, table.astype(np.float64))
    return start.at(F64, at if table.size > 1 else 0).load(F64)


def check_input(graph: Graph, name: str, given: Strided, rows: Value, constants: Constants) -> None:
    """As `Preprocessor` does: indices must be in range, and whole numbers must fit their type."""
    code, dtype = rows.code, graph.inputs[name].dtype
    bounds, is_whole = graph.index_bounds.get(name), dtype in _RANGES
    if bounds is None and not is_whole:
        return
    with code.loop(0, rows) as row, code.loop(0, product(given.room)) as each:
        place = given.start.at(given.type, row.index * given.strides[0] + each.index)
        value = place.load(given.type).convert(F64)
        if bounds is not None:
            bound = _entry(code, constants, bounds, each.index)
            is_index = _is_whole(value, -bound if name in graph.signed_inputs else 0, bound - 1)
            fail_if((bound < np.inf) & (is_index ^ 1), Status.BAD_INDEX)
        if is_whole:
            fail_if(_is_whole(value, *_RANGES[dtype]) ^ 1, Status.BAD_VALUE)


def _is_whole(value: Value, least: Value | float, greatest: Value | float) -> Value:
    return (value >= least) & (value <= greatest) & value.intrinsic("floor").equals(value)
