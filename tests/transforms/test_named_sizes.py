"""Rows of different lengths, in one batch, are held against each row alone at its exact size."""

from math import prod

import numpy as np
import pytest

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import ROWS, Size, apply, constant
from graphnet.ir.ragged import LENGTHS, Ragged
from graphnet.schedule import build_schedule
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from graphnet.transforms.binding import Binding
from tests.transforms.support import (
    BACKENDS,
    LAYOUTS,
    assert_close,
    each_alone,
    random_arrays,
    run,
    together,
    weight,
)

TIME = Size.named("time")
X = apply("input", name="x", dims=(TIME, 4), batched=True)
W, K, TABLE = weight("w", 4, 4), weight("k", 3, 4, 2), weight("table", 12, 4)


def cell(h, x):
    h = math.tanh(x + h @ W)
    return h, h


def convolved(x, stride):
    total = (TIME - 1) // stride * stride + 3 - TIME
    padded = math.pad(x, [(total // 2, total - total // 2)])
    return math.contract("tic,icf->tf", math.windows(padded, [3], [stride]), K)


def valid(x):
    return math.contract("tic,icf->tf", math.windows(x, [2], [1]), K[:2])


def attended(x):
    scores = math.contract("tc,sc->ts", x @ W, x)
    is_past = math.arange(TIME)[None] <= math.arange(TIME)[:, None]
    return math.softmax(math.where(is_past, scores, -np.inf)) @ x


CASES = {
    "dense": lambda x: math.softmax(x @ W + TABLE[0]),
    "mean": lambda x: x.mean(1),
    "max": lambda x: x.max(1),
    "centred": lambda x: x - x.mean(1, keepdims=True),
    "softmax over time": lambda x: math.softmax(x, 1),
    "positions by slice": lambda x: x + TABLE[:TIME],
    "positions by look-up": lambda x: x * math.take(TABLE, math.arange(TIME)),
    "sum without rows": lambda x: x[:, 0] * TABLE[:TIME].sum(0),
    "ids": lambda x: x + math.take(TABLE, x[..., 0] > 0),
    "last": lambda x: x[:, -1],
    "reversed": lambda x: x[:, ::-1],
    "strided": lambda x: x[:, ::2],
    "strided backwards": lambda x: x[:, ::-2],
    "differences": lambda x: x[:, 1:] - x[:, :-1],
    "token in front": lambda x: math.concat([TABLE[:1], x], -2),
    "twice": lambda x: math.concat([x, x * x], 1),
    "features joined": lambda x: math.concat([x, x @ W]),
    "padded": lambda x: math.pad(x, [(1, 2)], 3.0),
    "flattened": lambda x: x.reshape(ROWS, -1),
    "heads": lambda x: x.reshape(ROWS, -1, 2, 2).transpose(0, 2, 1, 3),
    "gram": lambda x: math.contract("ti,tj->ij", x, x),
    "scores": lambda x: math.contract("tc,sc->ts", x, x),
    "convolution": lambda x: convolved(x, 1),
    "strided convolution": lambda x: convolved(x, 2),
    "valid convolution": valid,
    "valid convolutions, pooled": lambda x: math.windows(math.tanh(valid(x)), [1], [1]).max((1, 2)),
    "dilated windows": lambda x: math.windows(math.pad(x, [(4, 0)]), [3], [1], [2]).sum(-2),
    "largest of each window": lambda x: math.windows(math.pad(x, [(1, 1)], -9.0), [3], [1]).max(-2),
    "mean of differences": lambda x: (x[:, 1:] - x[:, :-1]).mean((1, 2)),
    "first two": lambda x: (x @ W)[:, :2, 1:],
    "first of a margin": lambda x: math.concat([x[:, :1] @ W, x], 1)[:, :-1],
    "recurrence on differences": lambda x: math.scan(cell, TABLE[0], x[:, 1:] @ W - x[:, :-1])[1],
    "attention": attended,
    "length": lambda x: x / TIME,
    "dropout": lambda x: x * apply("uniform", dims=x.dims, stream=1, batched=True),
    "recurrence": lambda x: math.scan(cell, TABLE[0], x @ W)[1],
    "recurrence backwards": lambda x: math.scan(cell, TABLE[0], x, reverse=True)[0],
}


def program_of(function):
    y = function(X * TABLE[1])
    found = backpropagate({math.sin(y).sum(): constant(1)}, {X, W, K, TABLE})
    return Program({"y": y}, {x.attrs["name"]: found[x] for x in (X, W, K, TABLE) if x in found})


@pytest.mark.parametrize(("backend", "packs"), LAYOUTS, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_a_row_gets_what_it_would_get_alone(case, backend, packs):
    rng, program = np.random.default_rng(0), program_of(CASES[case])
    rows, arrays = [rng.normal(size=(n, 4)) for n in (5, 2, 11, 4)], random_arrays(program)
    expected = each_alone(program, rows, arrays)
    assert_close(together(program, rows, arrays, backend, packs), expected)


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("case", ["mean", "attention", "convolution", "recurrence backwards"])
def test_a_nan_stays_in_its_row(case, packs):
    program = program_of(CASES[case])
    rows = [np.full((9, 4), np.nan), np.ones((3, 4)), np.full((5, 4), np.nan)]
    found = together(program, rows, random_arrays(program), BACKENDS[0], packs)
    assert np.isfinite(found["y"][1]).all()
    assert np.isfinite(found["x"][1]).all()


@pytest.mark.parametrize("packs", [False, True])
def test_statistics_over_rows_count_only_real_positions(packs):
    rows = [np.random.default_rng(n).normal(size=(n, 4)) for n in (1, 3, 2)]
    program = Program({"all": X.mean((0, 1)), "each": X - X.mean(0)})
    found = together(program, rows, {}, BACKENDS[0], packs)
    means = [np.mean([x[t] for x in rows if len(x) > t], 0) for t in range(3)]
    expected = {"all": np.concatenate(rows).mean(0), "each": [x - means[: len(x)] for x in rows]}
    assert_close(found, expected)


@pytest.mark.parametrize(
    "case",
    [
        *("dense", "mean", "max", "centred", "softmax over time", "last", "first two", "reversed"),
        *("convolution", "valid convolutions, pooled", "largest of each window"),
        *("positions by slice", "mean of differences", "recurrence", "recurrence backwards"),
    ],
)
def test_no_kernel_sweeps_the_padding_of_the_features(case):
    binding = Binding(capacities=(("time", 512),), packs=True)
    schedule = build_schedule(program_of(CASES[case]), "float32", binding=binding)
    assert [x.summary for x in schedule.kernels if x.batched and prod(x.shape[1:]) > 512] == []


def test_sizes_have_one_normal_form():
    assert (TIME + 1) * 2 - 2 == TIME + TIME
    assert (TIME * 6 + 4) // 2 == 3 * TIME + 2
    assert TIME * TIME * 4 // (2 * TIME) == 2 * TIME
    assert TIME - TIME == 0
    assert TIME // 2 * 2 != TIME
    assert repr((TIME - 3) // 2 + 1) == "(time + 1) // 2 - 1"
    assert ((TIME - 3) // 2 + 1).evaluate({"time": np.array([3, 4, 5])}).tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    "misuse", [lambda: range(TIME), lambda: TIME**0.5, lambda: X.T.reshape(ROWS, -1)]
)
def test_what_needs_the_number_is_refused(misuse):
    with pytest.raises(ShapeError, match="named size"):
        misuse()


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("name", ["prefix", "warm_up"], ids=["before time", "after time"])
def test_a_difference_of_two_sizes_has_room_for_the_longest_row(name, packs):
    rows, skipped = [np.ones((6, 4)), np.ones((4, 4))], np.array([2, 1])
    program, batch = Program({"y": X[:, Size.named(name) :].sum((1, 2))}), Ragged.of(rows)
    inputs = {"x": batch, LENGTHS + "time": batch.lengths, LENGTHS + name: skipped}
    binding = Binding(capacities=((name, 16), ("time", 16)), packs=packs)
    assert run(program, inputs, {}, BACKENDS[0], binding)["y"].tolist() == [16, 12]


@pytest.mark.parametrize("name", ["length", "width"], ids=["before time", "after time"])
def test_the_names_of_two_sizes_do_not_decide_which_may_be_larger(name):
    other = Size.named(name)
    assert math.pad(X, [(0, other - TIME)]).dims == (other, 4)
    assert X[:, TIME - other :].dims == (other, 4)
    assert math.windows(X[:, other:], [3], [1]).dims == (TIME - other - 2, 3, 4)
    assert X[:, other:].reshape(ROWS, TIME - other, -1, 2).dims == (TIME - other, 2, 2)
    with pytest.raises(ShapeError, match="selects nothing"):
        X[:, TIME + other :]
