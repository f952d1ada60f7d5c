"""What spares memory in a large training step changes none of its results."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.codegen.llvm.plan import CpuPlan
from graphnet.codegen.llvm.target import host_target
from graphnet.schedule import memory
from graphnet.schedule.memory import Space, plan_memory

RNG = np.random.default_rng(0)
SGD = {"optimizer": {"name": "sgd", "lr": 1, "weight_decay": 0.01}}


def spec(x, *nodes):
    named = [{"name": f"n{number}", **node} for number, node in enumerate(nodes)]
    return {"inputs": {"x": x}, "nodes": named, "loss": {"op": "mse"}, "train": SGD}


def assert_steps_agree(spec, x, y):
    native, plain = (gn.compile(spec, jit=jit, dtype="float64", threads=2) for jit in (True, False))
    for _ in range(2):
        assert native.step(x, y) == pytest.approx(plain.step(x, y), 1e-9)
    for name, expected in plain.weights.items():
        np.testing.assert_allclose(native.weights[name], expected, rtol=1e-7, atol=1e-10)
    return native


def added_bytes(model, rows):
    """The bytes that two threads need besides the arena."""
    plan = CpuPlan(model.schedule, plan_memory(model.schedule, rows), 2, host_target())
    calls = (call for rounds in plan.segments for calls in rounds for call in calls)
    blocks = {touch.buffer.block for call in calls for touch in call.touches}
    return sum(x.size for x in blocks if x.space is Space.WORK and x.name != "arena")


def test_a_relu_is_stored_only_in_its_padded_form():
    conv = {"op": "conv2d", "kernel": 3, "padding": "same", "activation": "relu"}
    pool = {"op": "max_pool", "size": 3, "stride": 2, "padding": 1}
    net = spec({"shape": [64, 64, 1]}, conv | {"filters": 8}, pool, {"op": "global_avg_pool"})
    model = assert_steps_agree(net, RNG.normal(size=(2, 64, 64, 1)), RNG.normal(size=(2, 8)))
    stored = [x for kernel in model.schedule.kernels for x in kernel.stores]
    assert not any(x.op == "maximum" for x in stored)
    assert [x.op for x in stored if x.dims == (66, 66, 8)] == ["pad", "col2im"]


def test_a_large_arena_is_packed_tighter_and_no_live_buffers_overlap(monkeypatch):
    conv = {"op": "conv2d", "kernel": 3, "padding": "same", "stride": 2}
    norm = {"op": "batch_norm", "activation": "relu"}
    layers = [each for filters in (8, 16, 32) for each in (conv | {"filters": filters}, norm)]
    net = spec({"shape": [16, 16, 3]}, *layers, {"op": "global_avg_pool"})
    schedule, sizes = gn.compile(net).schedule, []
    monkeypatch.setattr(memory, "_STAYS_IN_CACHE", 0)
    for threshold in (2**40, 0):
        monkeypatch.setattr(memory, "_WORTH_REPACKING", threshold)
        sizes.append(plan_memory(schedule, 4).size)
    assert sizes[1] < sizes[0]
    assert_steps_agree(net, RNG.normal(size=(4, 16, 16, 3)), RNG.normal(size=(4, 32)))


@pytest.mark.parametrize("length", [6, "time"])
def test_a_relu_and_a_padded_max_pool_give_the_same_in_either_order(length):
    """Only with the ReLU first may the pool pad with zeros."""
    first, mean = {"op": "conv1d", "filters": 3, "kernel": 1}, {"op": "global_avg_pool"}
    pool = {"op": "max_pool", "size": 3, "stride": 2, "padding": 1}
    x = [RNG.normal(size=(n + 1 if length == "time" else length, 2)) for n in range(9)]
    y = RNG.normal(size=(9, 3))
    before, after = (
        gn.compile(spec({"shape": [length, 2]}, *nodes, mean), jit=False)
        for nodes in ([first, {"op": "relu"}, pool], [first, pool, {"op": "relu"}])
    )
    after.set_weights(before)
    assert (before.predict(x) == after.predict(x)).all()
    for name, expected in after.gradients(x, y)[1].items():
        np.testing.assert_allclose(before.gradients(x, y)[1][name], expected, 1e-5)


def test_large_partial_sums_share_one_block():
    layer = {"op": "dense", "units": 400, "activation": "tanh"}
    x, y = RNG.normal(size=(2, 4, 100, 400))
    model = assert_steps_agree(spec({"shape": [100, 400]}, *[layer] * 3), x, y)
    assert 1 <= added_bytes(model, 4) / (2 * 400 * 400 * 8) < 1.5


def test_threads_keep_no_copies_of_a_large_tables_gradient():
    table = {"op": "embedding", "vocabulary": 20000, "units": 64}
    net = spec({"shape": [5], "dtype": "int64"}, table, {"op": "dense", "units": 2})
    model = assert_steps_agree(net, RNG.integers(0, 9, (6, 5)), RNG.normal(size=(6, 5, 2)))
    assert added_bytes(model, 6) < 20000 * 64
