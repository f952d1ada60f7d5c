"""Loops and rows of different lengths, as generated code on several threads and on a GPU."""

import numpy as np
import pytest

from graphnet import math
from graphnet.ir import apply, attributed_to
from graphnet.ir.ragged import LENGTHS, Ragged
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import RUNTIME_PARAMS, Backend, compare_kernels, first_non_finite, on_host
from graphnet.schedule import build_schedule
from graphnet.transforms import Program
from graphnet.transforms.binding import Binding
from tests.schedule.machines import EAGER_GPUS, GPU_INTERPRETERS, GPUS, HOST, INTERPRETER, on
from tests.transforms import test_loops as loops, test_named_sizes as sizes
from tests.transforms.support import assert_close, random_arrays, run

THREADS = HOST.with_threads(3)
REFERENCE = Backend(jit=False, dtype="float64")
ROWS = {"x": np.random.default_rng(0).normal(size=(7, 4, loops.WIDTH))}


def backend_of(machine):
    return Backend(machine.backend, machine.jit, "float64", machine.threads)


def ragged_rows(*lengths):
    rng = np.random.default_rng(len(lengths))
    batch = Ragged.of([rng.normal(size=(length, 4)) for length in lengths])
    return {"x": batch, LENGTHS + "time": batch.lengths}


def binding_for(machine):
    return Binding(capacities=(("time", 12),), packs=machine.backend == "numpy")


@on(THREADS, *EAGER_GPUS, *GPU_INTERPRETERS)
@pytest.mark.parametrize(
    ("body", "reverse"),
    [(loops.lstm, False), (loops.joined, True), (loops.swapping, False), (loops.looking_up, True)],
)
def test_loops_agree_with_the_interpreter(machine, body, reverse):
    program = loops.program_of(math.scan, body, 4, reverse)
    arrays = random_arrays(program)
    found = run(program, ROWS, arrays, backend_of(machine))
    assert_close(found, run(program, ROWS, arrays, REFERENCE))


@on(THREADS)
@pytest.mark.parametrize("fixes_arrays", [False, True])
def test_a_loop_is_one_call_and_its_weights_are_packed_before_it(machine, fixes_arrays):
    def calls_for(length):
        x = apply("input", name="x", dims=(length, 4), batched=True)
        program = Program({"y": math.scan(sizes.cell, x[:, 0], x)[1]}, fixes_arrays=fixes_arrays)
        built = machine.build(build_schedule(program, "float32"), random_arrays(program), 9)
        [rounds] = built.plan.segments
        return [call.recipe.kind for calls in rounds for call in calls]

    assert calls_for(10) == calls_for(10_000)
    assert [kind for kind in calls_for(10) if kind != "loops"] == (
        ["repeat"] if fixes_arrays else ["panels", "repeat"]
    )


@on(THREADS, *EAGER_GPUS)
@pytest.mark.parametrize("case", ["dense", "centred", "attention", "ids", "recurrence backwards"])
def test_one_executable_takes_batch_after_batch_of_other_lengths(machine, case):
    """The third and fourth batches have the sizes of earlier ones, so a GPU replays graphs."""
    program = sizes.program_of(sizes.CASES[case])
    arrays, binding = random_arrays(program), binding_for(machine)
    built = machine.build(build_schedule(program, "float64", binding=binding), arrays, 5)
    for lengths in [(12, 1, 7, 3, 9), (2, 3), (3, 2), (9, 3, 12, 1, 7), (4, 6)]:
        inputs = ragged_rows(*lengths)
        built.run(inputs, RuntimeParams(len(lengths), len(lengths), seed=3))
        found = {name: built.result(name) for name in program.results}
        found = {k: list(x) if isinstance(x, Ragged) else on_host(x) for k, x in found.items()}
        assert_close(found, run(program, inputs, arrays, REFERENCE, binding))


@on(THREADS, INTERPRETER, *GPUS)
def test_batches_of_ragged_rows_are_gathered(machine):
    loss = sizes.X.sum()
    program = Program({"loss": loss}, guard=loss * 0)
    built = machine.build(build_schedule(program, "float64", binding=binding_for(machine)), {}, 2)
    data, steps = ragged_rows(3, 12, 5), np.array([(2, 2, 0, 0, 0, 1, 0)] * 2, RUNTIME_PARAMS)
    losses = built.run_batches(built.stage(data), np.array([2, 0, 1, 1]), steps)
    a, b, c = (row.sum() for row in data["x"])
    np.testing.assert_allclose(losses, [c + a, 2 * b])


@on(THREADS, *GPUS)
def test_kernels_in_loops_are_compared(machine):
    program = loops.program_of(math.scan, loops.lstm, 4, reverse=True)
    schedule, arrays = build_schedule(program, "float64"), random_arrays(program)
    found = compare_kernels(schedule, [backend_of(machine)], arrays, ROWS, RuntimeParams(7, 7))
    assert [each.kernel for each in found] == schedule.kernels
    assert all(each.differences[0] <= 1e-12 * max(each.scale, 1) for each in found)


def test_an_overflow_in_a_late_iteration_is_blamed_on_its_own_node():
    def body(h, x):
        with attributed_to("harmless"):
            h = h * 2
        with attributed_to("logarithm"):
            return h + math.log(x), None

    x = apply("input", name="x", dims=(4, 3), batched=True)
    loss = math.scan(body, x[:, 0], x)[0].sum()
    schedule = build_schedule(Program({"loss": loss}, guard=loss * 0), "float32")
    rows = np.ones((1, 4, 3))
    assert first_non_finite(schedule, {}, {"x": rows}, RuntimeParams(1, 1)) is None
    rows[0, 2] = -1
    assert first_non_finite(schedule, {}, {"x": rows}, RuntimeParams(1, 1)).node == "logarithm"
