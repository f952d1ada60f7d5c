"""Each way of mapping work to threads, at sizes that reach its edge cases."""

import numpy as np
import pytest

from graphnet import math
from graphnet.codegen.cuda import body, spread, sweep
from graphnet.ir import apply, constant
from graphnet.schedule import build_schedule
from graphnet.transforms import Program
from graphnet.transforms.autodiff import backpropagate
from tests.schedule.agreement import assert_agree
from tests.schedule.machines import GPUS, INTERPRETER, on, outcome
from tests.schedule.random_programs import Builder

pytestmark = on(*GPUS)


def builder_for(rows):
    builder = Builder(0)
    builder.rows, builder.inputs = rows, {}
    return builder


def assert_runs_right(machine, builder, values):
    """The second run is a graph's, and on the emulated GPU takes the threads in another order."""
    case = builder.case(Program({str(number): x for number, x in enumerate(values)}))
    schedule, capacity = build_schedule(case.program, "float64"), case.params.rows + 3
    executable = machine.build(schedule, case.arrays, capacity)
    first = outcome(executable, case)
    assert_agree(first, outcome(INTERPRETER.build(schedule, case.arrays, capacity), case), 1e-12)
    np.testing.assert_equal(outcome(executable, case), first)


@pytest.mark.parametrize(("rows", "dims"), [(700, (3, 11)), (2, (4500, 3)), (3, (2, 5001))])
def test_sums_and_maxima_over_every_set_of_axes(machine, rows, dims):
    builder = builder_for(rows)
    x = math.tanh(builder.input(dims))
    sets = [0, 1, 2, (0, 1), (0, 2), (1, 2), None]
    assert_runs_right(machine, builder, [x, *(f(axes) for axes in sets for f in (x.sum, x.max))])


def test_a_maximum_passes_nan_on_from_any_lane(machine):
    builder = builder_for(300)
    x = builder.input((300,), np.where(np.eye(300) * (np.arange(300) % 7 == 0), np.nan, 1.0))
    case = builder.case(Program({"down": x.max(0), "across": x.max(1)}))
    found = outcome(machine.build(build_schedule(case.program, "float32"), {}, 300), case)
    for maxima in found.values():
        assert np.flatnonzero(np.isnan(maxima)).tolist() == list(range(0, 300, 7))


def test_windows_and_slices_add_up_their_gradients(machine):
    builder = builder_for(3)
    x = builder.input((9, 11, 4))
    shapes = [((3, 3), (1, 1), (1, 1)), ((2, 2), (2, 2), (1, 1)), ((2, 3), (3, 2), (4, 2))]
    views = [math.windows(x, *shape) for shape in shapes] + [x[:, ::-2, 7:2:-1, 1], x[:, ::-1]]
    seeds = [{math.sin(view).sum(): constant(1)} for view in views]
    assert_runs_right(machine, builder, [backpropagate(seed, [x])[x] for seed in seeds])


@pytest.mark.parametrize("over_rows", [False, True])
def test_scatters_share_out_the_entries_and_clamp_their_indices(machine, monkeypatch, over_rows):
    monkeypatch.setattr(spread, "_SCATTER_THREADS", 1500)
    builder = builder_for(6)
    indices = builder.rng.integers(-3, 103, size=(6, 40)).astype(float)
    indices[0, :3] = np.nan, np.inf, -np.inf
    values, places = math.tanh(builder.input((40, 37))), builder.input((40,), indices)
    table = apply("scatter_add", values, places.astype("int32"), size=100, over_rows=over_rows)
    assert_runs_right(machine, builder, [values, table, math.take(table, places)])


def test_few_blocks_go_round_again_with_wide_indices(machine, monkeypatch):
    monkeypatch.setattr(sweep, "_MOST_BLOCKS", 2)
    monkeypatch.setattr(body, "_MOST_INT", 0)
    builder = builder_for(90)
    x = builder.drop(builder.input((40, 3)))
    assert_runs_right(machine, builder, [x, x.sum(2), math.pad(x, [(1, 2)])])
