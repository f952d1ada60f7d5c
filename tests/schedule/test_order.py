"""Schedules respect their dependencies, and buffers that live together never overlap."""

from itertools import combinations

import pytest

import graphnet as gn
from graphnet.ir import apply
from graphnet.schedule import Phase, build_schedule
from graphnet.schedule.memory import ALIGNMENT, plan_memory
from graphnet.transforms import Program
from tests.schedule.random_programs import training_case
from tests.schedule.seeds import for_seeds


def schedule_of(seed):
    return build_schedule(training_case(seed, steps=16).program, "float32")


@for_seeds(40)
def test_a_kernel_reads_only_what_is_already_stored(seed):
    schedule, stored = schedule_of(seed), set()
    for kernel in schedule.kernels:
        assert all(x in stored or x.op in ("input", "array", "literal") for x in kernel.reads)
        assert stored.isdisjoint(kernel.outputs)
        stored.update(kernel.outputs, kernel.stores)
    assert stored >= {*schedule.results.values(), schedule.guard}


@for_seeds(40)
def test_arrays_are_written_after_the_guard_and_never_read_again(seed):
    schedule, written = schedule_of(seed), set()
    assert schedule.kernels == schedule.forward + schedule.reverse + schedule.update
    assert any(schedule.guard in kernel.stores for kernel in schedule.reverse)
    for kernel in schedule.kernels:
        assert written.isdisjoint(x.attrs["name"] for x in kernel.reads if x.op == "array")
        assert kernel.phase is Phase.UPDATE or not kernel.writes
        written.update(kernel.writes)
    assert written


@for_seeds(10)
def test_the_order_is_the_same_each_time(seed):
    assert schedule_of(seed).rows() == schedule_of(seed).rows()


@for_seeds(40)
def test_live_buffers_never_overlap(seed):
    schedule, capacity = schedule_of(seed), 1 + seed % 37
    plan = plan_memory(schedule, capacity)
    born = {}
    dies = dict.fromkeys([*schedule.results.values(), schedule.guard], len(schedule.kernels))
    for time, kernel in enumerate(schedule.kernels):
        born = dict.fromkeys(kernel.stores, time) | born
        dies |= {x: max(time, dies.get(x, 0)) for x in (*kernel.reads, *kernel.stores)}

    buffers = {x: plan.buffers[x] for x in born}
    for x, (block, start, size, dtype) in buffers.items():
        assert size == dtype.itemsize * x.row_size * (capacity if x.batched else 1)
        assert start % ALIGNMENT == 0 and start + size <= block.size
    for (a, first), (b, second) in combinations(buffers.items(), 2):
        if born[a] <= dies[b] and born[b] <= dies[a]:
            low, high = sorted([first, second], key=lambda buffer: buffer.start)
            assert low.start + low.size <= high.start


def test_a_chain_of_layers_alternates_between_two_buffers():
    x, weight = (
        apply("input", name="x", dims=(16,), batched=True),
        apply("array", name="w", dims=(16, 16)),
    )
    for _ in range(10):
        x = x @ weight
    assert plan_memory(build_schedule(Program({"y": x}), "float32"), 8).size == (1 + 2) * 8 * 16 * 4


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_a_smooth_activation_keeps_only_its_value_and_its_slope(activation):
    nodes = [
        {"name": "hidden", "op": "dense", "units": 48, "activation": activation},
        {"name": "out", "op": "dense", "units": 3},
    ]
    model = gn.compile({"inputs": {"x": {"shape": [5]}}, "nodes": nodes, "loss": {"op": "mse"}})
    assert sum(x.dims == (48,) for kernel in model.schedule.forward for x in kernel.stores) == 2
