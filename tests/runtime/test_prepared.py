"""What executables of one model share: the plan, the prepare phase and the packed weights."""

import gc
import weakref

import numpy as np
import pytest

from graphnet.ir import apply
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.math import exp
from graphnet.runtime import Backend, Prepared, assign, executable, on_host
from graphnet.runtime.cpu import native
from graphnet.schedule import build_schedule
from graphnet.transforms import Program
from tests.schedule.machines import GPUS, HOST, INTERPRETER, on


class Layer:
    """x @ w * exp(s), of which the exponential depends on the weights alone."""

    def __init__(self, backend, inputs=40, units=24):
        x = apply("input", name="x", dims=(inputs,), batched=True)
        w, s = apply("array", name="w", dims=(inputs, units)), apply("array", name="s", dims=(1,))
        y = x @ w * exp(s)
        self.schedule = build_schedule(Program({"y": y}, fixes_arrays=True), "float32")
        self.rng, self.backend, self.prepared = np.random.default_rng(0), backend, Prepared()
        values = {"w": self.rng.normal(size=(inputs, units)), "s": [0.5]}
        self.arrays = {name: backend.allocate(array) for name, array in values.items()}

    def build(self, capacity):
        return self.backend.build(self.schedule, self.arrays, capacity, self.prepared)

    def check(self, built):
        rows, (w, s) = built.capacity, map(on_host, self.arrays.values())
        x = self.rng.normal(size=(rows, len(w)))
        built.run({"x": x}, RuntimeParams(rows, rows))
        np.testing.assert_allclose(on_host(built.result("y")), x @ w * np.exp(s), atol=1e-3)


@on(HOST, HOST.with_threads(3), INTERPRETER, *GPUS)
def test_every_executable_follows_one_expiry(machine):
    layer = Layer(Backend(machine.backend, machine.jit, threads=machine.threads))
    built = [layer.build(capacity) for capacity in (1, 16, 16)]
    for share in (1, 0.02, 0.5):
        for each in built:
            layer.check(each)
        weights = layer.rng.normal(size=(40, 24)) * (layer.rng.random((40, 24)) < share)
        assign(layer.arrays["w"], weights)
        assign(layer.arrays["s"], np.array([share]))
        layer.prepared.expire()
    for each in built:
        layer.check(each)


@on(HOST, *GPUS)
def test_the_prepare_phase_is_generated_code(machine, monkeypatch):
    for module in (executable, native):
        monkeypatch.setattr(module, "interpret_all", lambda *_: pytest.fail("interpreted"))
    layer = Layer(Backend(machine.backend))
    assert layer.schedule.prepare
    layer.check(layer.build(4))


def test_large_weights_are_packed_once_for_all_capacities_and_freed_with_their_users():
    layer = Layer(Backend(), 700, 530)
    built = [layer.build(capacity) for capacity in (1, 4, 64, 64, 256)]
    for each in built:
        layer.check(each)
    [copy] = {each.memory.shared(block) for each in built for block in each.plan.packings}
    assert copy.value.nbytes < 1.05 * layer.arrays["w"].nbytes
    assert built[2].plan is built[3].plan

    alive = weakref.ref(copy)
    del built, each, copy
    gc.collect()
    assert alive() is None


def test_the_dense_copy_is_let_go_when_the_weights_become_sparse():
    layer = Layer(Backend(), 300, 200)
    layer.check(built := layer.build(64))
    [dense] = [weakref.ref(built.memory.shared(block)) for block in built.plan.packings]
    layer.arrays["w"][layer.rng.random((300, 200)) > 0.01] = 0
    layer.prepared.expire()
    layer.check(built)
    assert dense() is None
