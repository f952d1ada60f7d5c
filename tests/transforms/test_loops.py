"""`scan` is held against the same body unrolled."""

import numpy as np
import pytest

from graphnet import math
from graphnet.errors import PluginError, ShapeError
from graphnet.ir import apply, constant
from graphnet.schedule import build_schedule
from graphnet.schedule.memory import plan_memory
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from tests.transforms.support import BACKENDS, assert_close, random_arrays, run, weight

UNITS, WIDTH = 5, 32
W, U, B = weight("w", WIDTH, 4 * UNITS), weight("u", UNITS, 4 * UNITS), weight("b", 4 * UNITS)
V, START, TABLE = weight("v", UNITS, 2), weight("start", UNITS), weight("table", 7, UNITS)


def lstm(carry, x):
    h, c = carry
    z = x @ W + h @ U + B
    i, f, g, o = (z[:, n * UNITS : (n + 1) * UNITS] for n in range(4))
    c = math.sigmoid(f) * c + math.sigmoid(i) * math.tanh(g)
    h = math.sigmoid(o) * math.tanh(c)
    return (h, c), h


def joined(carry, x):
    h, other = carry
    z = math.concat([x, h]) @ math.concat([W, U], 0)
    return (math.tanh(z[:, :UNITS]), other), math.softmax(h @ V)


def swapping(carry, x):
    a, b = carry
    return (b, a * x.mean(1, keepdims=True) + B[:UNITS]), a.max(1)


def looking_up(carry, x):
    h, count = carry
    found = math.take(TABLE, math.minimum(math.floor(abs(x[:, 0]) * 3), 6))
    return (math.tanh(h + found), count + 1), x @ W


def unrolled(body, carry, xs, reverse):
    carry, ys = tuple(x.with_rows() for x in carry), {}
    for t in range(xs.dims[0])[:: -1 if reverse else 1]:
        carry, ys[t] = body(carry, xs[:, t])
    return carry, math.concat([ys[t][:, None] for t in sorted(ys)], 1)


def program_of(scan, body, length, reverse=False):
    x = apply("input", name="x", dims=(length, WIDTH), batched=True)
    (first, second), ys = scan(body, (START, math.broadcast_to(0.5, [UNITS])), x, reverse)
    loss = math.sin(ys).sum() + (first * second).sum()
    wanted = {"x": x} | {each.attrs["name"]: each for each in (W, U, B, V, START, TABLE)}
    found = backpropagate({loss: constant(1)}, set(wanted.values()))
    return Program(
        {"ys": ys, "last": first}, {k: found[x] for k, x in wanted.items() if x in found}
    )


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("body", [lstm, joined, swapping, looking_up])
def test_values_and_gradients_are_those_of_the_unrolled_body(body, reverse, backend):
    inputs = {"x": np.random.default_rng(0).normal(size=(9, 4, WIDTH)) / 4}
    plain, looped = (program_of(scan, body, 4, reverse) for scan in (unrolled, math.scan))
    arrays = random_arrays(plain)
    assert_close(run(looped, inputs, arrays, backend), run(plain, inputs, arrays, BACKENDS[0]))


def test_the_schedule_does_not_grow_with_the_length_and_memory_is_linear():
    short, long = (build_schedule(program_of(math.scan, lstm, n), "float32") for n in (100, 10_000))
    assert len(short.kernels) == len(long.kernels)
    assert plan_memory(long, 4).size <= 100 * plan_memory(short, 4).size


def test_only_the_recurrent_products_stay_in_the_loops():
    schedule = build_schedule(program_of(math.scan, lstm, 50), "float32")
    inside = [x for kernel in schedule.kernels if kernel.loop for x in kernel.tensors]
    assert sorted(x.dims for x in inside if x.op == "contract") == [(UNITS,), (4 * UNITS,)]


def test_memory_is_linear_in_an_unrolled_length():
    short, long = (build_schedule(program_of(unrolled, lstm, n), "float32") for n in (10, 40))
    assert plan_memory(long, 16).size < 4.5 * plan_memory(short, 16).size


X = apply("input", name="x", dims=(4, 3), batched=True)


@pytest.mark.parametrize(
    ("body", "xs", "message"),
    [
        (lambda c, x: (x, None), X, "must give a carry like the one it takes"),
        (lambda c, x: (c, None), (X, X[:, 1:]), "same first axis"),
        (lambda c, x: (math.scan(lambda a, b: (a, b), c, x)[0], None), X, "body of another"),
    ],
)
def test_a_wrong_body_is_refused(body, xs, message):
    with pytest.raises(ShapeError, match=message):
        math.scan(body, START, xs)


def test_the_verifier_refuses_a_body_that_mixes_rows_or_leaks():
    last, _ = math.scan(lambda c, x: (c - c.mean(0), None), START, X)
    with pytest.raises(PluginError, match="cannot reduce over the rows"):
        build_schedule(Program({"y": last}), "float32")
    leaked = []
    math.scan(lambda c, x: (leaked.append(x) or c, None), START, X)
    with pytest.raises(PluginError, match="used outside"):
        build_schedule(Program({"y": leaked[0] + 1}), "float32")


def test_a_carry_of_integers_does_not_cut_off_fractions():
    with pytest.raises(ShapeError, match="starts as int32"):
        math.scan(lambda c, x: (c / 2, None), X[:, 0].astype("int32"), X)
