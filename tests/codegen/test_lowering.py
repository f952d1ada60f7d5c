"""Typed instructions on both generators, against Python's own arithmetic, at the ends of ranges."""

import math
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphnet.schedule.nest import Access, Instruction, Lookup, Nest, Output
from tests.codegen.nests import elementwise, load, on_cuda, on_llvm

pytestmark = pytest.mark.parametrize("run", [on_llvm, on_cuda])

INTEGERS = ["int8", "uint8", "int32", "int64"]
FLOATS = [0, -0.0, 0.5, -0.9, 1.5, 2.5, -2.5, 127.9, 128, -129, 255.5, 256, 2**31, -(2**31), 3e9]
FLOATS += [2**31 - 128, 2**63, -(2**63), 1e30, -1e30, math.inf, -math.inf, math.nan]


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return [x for x in (low, low + 1, -7, -2, -1, 0, 1, 2, 7, high - 1, high) if x >= low]


def wrapped(numbers, dtype):
    return np.array([int(x) % 2**64 for x in numbers], "uint64").astype(dtype)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_float_is_truncated_and_saturates(run, source, dtype):
    x, limits = np.array(FLOATS, source), np.iinfo(dtype)
    expected = [0 if v != v else int(max(min(v, limits.max), limits.min)) for v in x.tolist()]
    assert elementwise(run, "cast", dtype, x).tolist() == expected


@pytest.mark.parametrize("source", INTEGERS)
def test_an_integer_wraps_and_keeps_its_sign(run, source):
    x = np.array(extremes(source), source)
    for dtype in "int8", "int64", "float32", "bool":
        assert_array_equal(elementwise(run, "cast", dtype, x), x.astype(dtype))


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 0), ("uint8", 128), ("int8", 0)])
def test_quantize_takes_the_nearest_level(run, dtype, zero):
    x = np.array([*FLOATS[:-1], -255, -257, 511, -2e7, -3e7, 2e7], "float32")
    limits = np.iinfo(dtype)
    expected = np.clip(np.rint(x / 2) + zero, limits.min, limits.max)
    found = elementwise(run, "quantize", dtype, x, np.full_like(x, 0.5), detail=zero)
    assert_array_equal(found, expected)


def test_bool_is_one_byte_and_nan_is_true(run):
    x = np.array(FLOATS, "float32")
    flags = elementwise(run, "cast", "bool", x)
    assert flags.view("uint8").tolist() == [v != 0 for v in FLOATS]
    assert_array_equal(elementwise(run, "cast", "int32", flags), flags)
    assert_array_equal(elementwise(run, "where", "float32", flags, x, x + 1), x + ~flags)
    for op in "logical_and", "logical_or", "less":
        expected = getattr(np, op)(flags, np.roll(flags, 1))
        assert_array_equal(elementwise(run, op, "bool", flags, np.roll(flags, 1)), expected)


def test_rounding_takes_ties_to_even(run):
    x = np.array(FLOATS, "float32")
    assert_array_equal(elementwise(run, "round", "float32", x), np.rint(x))
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0xBF807FFF, 0x7F7FFFFF, 0x7F800001, 0xFFFFFFFF]
    narrow = elementwise(run, "cast", "bfloat16", np.array(bits, "uint32").view("float32"))
    expected = [1, 1 + 2**-6, 1 + 2**-7, -1, math.inf, math.nan, math.nan]
    assert_array_equal(elementwise(run, "cast", "float64", narrow), expected)


ARITHMETIC = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "maximum": max,
    "floor_divide": lambda a, b: b and a // b,
    "negate": lambda a: -a,
    "abs": abs,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic(run, dtype):
    pairs = list(product(extremes(dtype), repeat=2))
    operands = {op: (0,) if op in ("negate", "abs") else (0, 1) for op in ARITHMETIC}
    types = {op: "bool" if op.startswith("less") else dtype for op in ARITHMETIC}
    instructions = [Instruction(op, operands[op], dtype=types[op]) for op in ARITHMETIC]
    outputs = tuple(
        Output("store", n, Access(n, (1,), dtype=types[op]), len(pairs), False)
        for n, op in enumerate(ARITHMETIC, 2)
    )
    results = {op: np.empty(len(pairs), types[op]) for op in ARITHMETIC}
    loads = load(0, dtype), load(1, dtype)
    nest = Nest((len(pairs),), False, (*loads, *instructions), outputs, 2 + len(outputs))
    run(nest, [*np.array(pairs, dtype).T.copy(), *results.values()])
    for op, function in ARITHMETIC.items():
        exact = [function(*pair[: len(operands[op])]) for pair in pairs]
        assert_array_equal(results[op], wrapped(exact, types[op]), op)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("strides", [(1, 0), (0, 1)])
def test_integer_sums_and_maxima_are_exact(run, dtype, strides):
    limits, shape = np.iinfo(dtype), (5, 9001)[:: 1 if strides[0] else -1]
    x = np.random.default_rng(0).integers(limits.min, limits.max // 2 - 5, shape, dtype)
    x[1] = x[:, 1] = limits.min
    outputs = tuple(
        Output(combine, 0, Access(n, strides, dtype=dtype), 5, False)
        for n, combine in enumerate(["add", "maximum"], 1)
    )
    total, most = np.ones(5, dtype), np.ones(5, dtype)
    run(Nest(shape, False, (load(0, dtype, (shape[1], 1)),), outputs, 3), [x, total, most])
    assert_array_equal(total, x.sum(strides[0], dtype))
    assert_array_equal(most, x.max(strides[0]))


def test_generated_integers_are_exact(run):
    instructions = (
        Instruction("constant", detail=-(2**63), dtype="int64"),
        Instruction("iota", access=Access(None, (3,), 2**40 + 1), dtype="int64"),
        Instruction("runtime", detail="step", dtype="int64"),
        Instruction("add", (0, 1), dtype="int64"),
        Instruction("add", (2, 3), dtype="int64"),
    )
    output, result = (
        Output("store", 4, Access(0, (1,), dtype="int64"), 19, False),
        np.empty(19, int),
    )
    run(Nest((19,), False, instructions, (output,), 1), [result], step=2**55 + 1)
    assert result.tolist() == [-(2**63) + 2**40 + 2**55 + 2 + 3 * n for n in range(19)]


@pytest.mark.parametrize(("dtype", "size"), [("int32", 9), ("int64", 9), ("int64", 2**32 + 9)])
def test_a_lookup_stays_inside_its_table(run, dtype, size, tmp_path):
    table = np.memmap(tmp_path / "sparse", "int8", "w+", shape=size)
    table[:3], table[-2:] = (1, 2, 3), (4, 5)
    limits = np.iinfo(dtype)
    indices = np.array([limits.min, -1, 0, 2, size - 2, size - 1, size, limits.max], dtype)
    instructions = load(0, dtype), load(1, "int8", (0,), Lookup(0, 1, size))
    output, result = Output("store", 1, Access(2, (1,), dtype="int8"), 8, False), np.empty(8, "i1")
    run(Nest((8,), False, instructions, (output,), 3), [indices, table, result])
    assert result.tolist() == [1, 1, 1, 3, 4, 5, 5, 5]


def test_a_draw_at_a_given_place_is_the_draw_that_counts_to_it(run):
    rows, positions = (Access(None, strides) for strides in ((1, 0), (0, 1)))
    instructions = (
        Instruction("key", detail=0),
        Instruction("row_key", (0,), rows),
        Instruction("uniform", (1,), positions),
        Instruction("iota", access=rows, dtype="int32"),
        Instruction("iota", access=positions, dtype="int32"),
        Instruction("uniform_at", (0, 3, 4)),
    )
    outputs = tuple(Output("store", v, Access(n, (21, 1)), 21, True) for n, v in ((1, 2), (2, 5)))
    counted, given = np.empty((3, 21), "f4"), np.empty((3, 21), "f4")
    nest = Nest((1, 21), True, instructions, outputs, 3)
    run(nest, [77, counted, given], rows=3, row_offset=5, seed=1, step=2)
    assert_array_equal(given, counted)
    assert len(np.unique(given)) == given.size
