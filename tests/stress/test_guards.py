"""Generated code keeps within its buffers, and the guards would notice if it did not."""

import signal

import numpy as np

import graphnet as gn
from graphnet.ir import apply
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import Backend
from graphnet.schedule import build_schedule
from graphnet.transforms import Program
from tests.native.running import need
from tests.stress.conversions import ImportedTrial, LibraryTrial
from tests.stress.graphs import OPS
from tests.stress.guards import guarded
from tests.stress.isolation import failures, outcomes
from tests.stress.trials import Trial, built_in


class Stray:
    """Sends a kernel astray, behind the checks that Python makes."""

    # The width of a row, rows beyond the capacity, and bytes by which the input is misplaced.
    WAYS = ((3, 0, 0), (3, 1, 0), (17, 1, 0), (3, 0, -4))

    def __init__(self, seed):
        self.way, self.reached = self.WAYS[seed], set()

    def run(self):
        width, extra_rows, distance = self.way
        x = apply("input", name="x", dims=(width,), batched=True)
        schedule = build_schedule(Program({"y": x > 0}), "float32")
        with guarded(at_start=distance < 0, splits_arena=True):
            executable = Backend(threads=1).build(schedule, {}, 4)
            executable.run({"x": np.ones((4, width))}, RuntimeParams(4, 4))
            block = executable.memory.plan.buffers[schedule.inputs["x"]].block
            [job] = executable._segments
            job.arguments.move(block, executable.memory.address(block) + distance)
            executable._run(RuntimeParams(4 + extra_rows, 4))


def test_a_stray_access_is_caught():
    sound, in_the_slack, past_the_end, before_the_start = outcomes(Stray, range(4))
    assert sound.problem is None
    assert "a canary was overwritten" in in_the_slack.problem
    assert f"status {-signal.SIGSEGV}" in past_the_end.problem
    assert f"status {-signal.SIGSEGV}" in before_the_start.problem


def test_the_graphs_draw_on_every_op():
    assert sorted(OPS) == built_in(gn.Op)


def test_generated_code_keeps_within_its_buffers():
    assert not failures(Trial, range(0, 240, 9))


def test_so_does_that_of_imported_models():
    assert not failures(ImportedTrial, range(0, 500, 101))


def test_so_do_native_libraries():
    need("cc")
    assert not failures(LibraryTrial, range(0, 500, 101))
