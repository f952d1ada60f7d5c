import json

import pytest

import graphnet as gn
from graphnet.runtime import Backend
from graphnet.runtime.executable import Interpreter
from graphnet.runtime.memory import Memory
from tests.model.support import DROP, NORM, bits, blobs, build, classifier


def slightly_wrong(dtype, error, is_faulty):
    """A backend whose faulty steps give results that are too large by the share `error`."""

    class WrongInterpreter(Interpreter):
        def run_kernel(self, step, frame):
            super().run_kernel(step, frame)
            if is_faulty(step):
                for tensor in step.stores:
                    self.memory.value(tensor, frame.rows)[...] *= 1 + error

    class WrongBackend(Backend):
        def build(self, schedule, arrays, capacity, prepared=None):
            return WrongInterpreter(schedule, Memory(schedule, arrays, capacity))

    return WrongBackend(jit=False, dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_backends_agree_and_the_model_is_untouched(dtype, capsys):
    model = build(classifier([NORM, DROP]), dtype=dtype)
    before = bits(model)
    comparison = gn.compare(model, *blobs())
    assert comparison.agrees and bits(model) == before
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == len(model.schedule.kernels) + 2 and lines[-1] == "All steps agree."
    assert "generated code" in lines[0]
    assert json.loads(json.dumps(comparison.rows()))[0]["phase"] == "forward"


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-3), ("float64", 1e-9)])
def test_the_first_wrong_step_is_named(dtype, error):
    model = build(classifier(), dtype=dtype)
    wrong = slightly_wrong(dtype, error, lambda step: "out" in step.nodes)
    comparison = gn.compare(model, backends=[wrong], show=False)
    first = next(n for n, step in enumerate(model.schedule.kernels) if "out" in step.nodes)
    assert not comparison.agrees
    assert comparison.first_disagreement.startswith(f"step {first} (forward, for out")
    assert comparison.first_disagreement in str(comparison)


def test_a_spec_is_compared_on_random_data_even_with_indices_and_no_loss():
    table = {"name": "words", "op": "embedding", "vocabulary": 5, "units": 3}
    assert gn.compare({"inputs": {"x": {"shape": [4]}}, "nodes": [table]}, show=False).agrees
