"""The guard, the inner loop, calls to Python and in-place writes, on every way to run."""

import numpy as np
import pytest

from graphnet import BackendError
from graphnet.ir import apply, attributed_to
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.math import log, sigmoid
from graphnet.runtime import RUNTIME_PARAMS, Backend, capacity_for, first_non_finite
from graphnet.schedule import Phase, build_schedule
from graphnet.transforms import Program
from tests.schedule.machines import GPU_INTERPRETERS, GPUS, HOST, INTERPRETER, on

X = apply("input", name="x", dims=(3,), batched=True)
A, B = (apply("array", name=name, dims=(3,)) for name in "ab")
LR = apply("runtime", name="lr")

everywhere = on(HOST, INTERPRETER, *GPUS, *GPU_INTERPRETERS)


@pytest.fixture
def build(machine):
    def build(program):
        values = {"a": [1, 2, 3], "b": [4, 5, 6]}
        executable = machine.build(build_schedule(program, "float32"), values, 4)
        return executable, executable.memory.arrays

    return build


def accumulating(x=X):
    loss = x.sum()
    return Program({"loss": loss}, guard=loss * 0, updates={"a": A + LR * x.sum(0)})


def steps_of(*rows):
    return np.array([RuntimeParams(n, n, lr=1.0) for n in rows], RUNTIME_PARAMS)


@everywhere
def test_the_guard_leaves_every_array_as_it_was(build):
    executable, arrays = build(accumulating())
    assert not executable.run({"x": np.array([[1, np.inf, 1]])}, RuntimeParams(1, 1, lr=1.0))
    assert arrays["a"].tolist() == [1, 2, 3]
    assert executable.run({"x": np.ones((2, 3))}, RuntimeParams(2, 2, lr=0.5))
    assert arrays["a"].tolist() == [2, 3, 4]


@everywhere
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "u4", "i8", "f2", "f4", "f8", ">i4"])
def test_batches_are_gathered_from_any_type(build, dtype):
    executable, arrays = build(accumulating())
    data = np.asfortranarray(np.arange(-2, 13).reshape(5, 3) % 200).astype(dtype)
    losses = executable.run_batches({"x": data}, np.array([4, 0, 0, 2]), steps_of(3, 1))
    exact = data.astype(np.float64)
    assert losses.tolist() == [exact[[4, 0, 0]].sum(), exact[2].sum()]
    assert arrays["a"].tolist() == (exact[[4, 0, 0, 2]].sum(0) + np.array([1, 2, 3])).tolist()


@everywhere
@pytest.mark.parametrize(
    ("given", "dtype"),
    [("i8", "int32"), ("i8", "int64"), ("f8", "int32"), ("i2", "bool"), ("f8", "float64")],
)
def test_an_input_keeps_its_own_type(build, given, dtype):
    """A float32 would round the first value, and a byte would lose the second."""
    x = apply("input", name="x", dims=(3,), batched=True, dtype=dtype)
    odd = x if dtype == "bool" else x - 2**24
    executable, _ = build(accumulating(odd.astype("float")))
    data = np.array([[2**24 + 1, 256, 0]]).astype(given)
    expected = 2 if dtype == "bool" else 1 + 256 - 2**25
    [loss] = executable.run_batches(executable.stage({"x": data}), np.array([0]), steps_of(1))
    assert executable.run({"x": data}, RuntimeParams(1, 1))
    assert loss == float(executable.result("loss")) == np.float32(expected)
    assert executable.memory.value(executable.schedule.inputs["x"], 1).tolist()[0][0] % 2 == 1


@everywhere
def test_inputs_and_arrays_may_be_bfloat16_and_int8(machine):
    x = apply("input", name="x", dims=(3,), batched=True, dtype="bfloat16")
    y = x.astype("float") * apply("array", name="q", dims=(3,), dtype="int8").astype("float")
    backend = Backend(machine.backend, machine.jit)
    arrays = {"q": backend.allocate([-128, 2, 127], np.int8)}
    executable = backend.build(build_schedule(Program({"y": y}), "float32"), arrays, 1)
    executable.run({"x": np.array([[0.5, 1.001, -3]])}, RuntimeParams(1, 1))
    assert executable.result("y").tolist() == [[-64, 2, -381]]


@everywhere
def test_a_guard_needs_no_loss(build):
    executable, _ = build(Program({"y": X * 2}, guard=X.sum() * 0))
    assert not executable.run({"x": np.array([[1, np.inf, 1]])}, RuntimeParams(1, 1))
    assert executable.run({"x": np.ones((1, 3))}, RuntimeParams(1, 1))
    assert executable.result("y").tolist() == [[2, 2, 2]]


@everywhere
def test_batches_stop_at_the_first_that_diverges(build):
    executable, arrays = build(accumulating())
    data = np.array([[1, 1, 1], [np.nan, 0, 0], [5, 5, 5]])
    assert executable.run_batches({"x": data}, np.arange(3), steps_of(1, 1, 1)).tolist() == [3]
    assert arrays["a"].tolist() == [2, 3, 4]


@everywhere
@pytest.mark.parametrize(
    ("shape", "order", "rows"), [((2, 3), [2], 1), ((2, 2), [0], 1), ((9, 3), range(9), 5)]
)
def test_batches_never_reach_outside_their_buffers(build, shape, order, rows):
    executable, _ = build(accumulating())
    with pytest.raises((ValueError, IndexError)):
        executable.run_batches({"x": np.ones(shape)}, np.array(order), steps_of(rows))


@everywhere
def test_a_call_to_python_stands_between_native_segments(build):
    ordered = apply("host_call", -X, function=lambda xp, x: xp.sort(x), name="sort", dims=(3,))
    executable, arrays = build(accumulating(ordered * 2))
    losses = executable.run_batches({"x": np.array([[1, 3, 2]])}, np.array([0, 0]), steps_of(1, 1))
    assert losses.tolist() == [-12, -12]
    assert arrays["a"].tolist() == [-11, -6, -1]


@everywhere
def test_updates_all_see_the_old_values(build):
    executable, arrays = build(Program({}, updates={"a": B, "b": A[::-1] + B[::-1]}))
    executable.run({}, RuntimeParams(0, 0))
    assert (arrays["a"].tolist(), arrays["b"].tolist()) == ([4, 5, 6], [9, 7, 5])


def test_divergence_is_blamed_on_the_overflow_that_mattered():
    with attributed_to("gate"):
        harmless = sigmoid(X * -1000)
    with attributed_to("logarithm"):
        harmful = log(harmless)
    schedule = build_schedule(accumulating(harmful * 2), "float32")
    arrays = {"a": Backend().allocate([1, 2, 3])}
    fault = first_non_finite(schedule, arrays, {"x": np.ones((1, 3))}, RuntimeParams(1, 1))
    assert fault == ("logarithm", Phase.FORWARD, None)
    assert first_non_finite(schedule, arrays, {"x": -np.ones((1, 3))}, RuntimeParams(1, 1)) is None


def test_a_thousand_batch_sizes_share_a_handful_of_capacities():
    capacities = [capacity_for(rows, 128) for rows in range(1000)]
    assert all(capacity >= rows for rows, capacity in enumerate(capacities))
    assert set(capacities) == {1, 4, 16, 64, 128, 129, 256, 1024}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"name": "nunpy"}, "Did you mean 'numpy'"),
        ({"dtype": "float16"}, "'float32' or 'float64'"),
        ({"threads": 0}, "threads must be from 1"),
    ],
)
def test_bad_options_are_named(option, message):
    with pytest.raises(BackendError, match=message):
        Backend(**option)
