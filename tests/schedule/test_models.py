"""Whole models on random graphs: generated code against the interpreter."""

import numpy as np

import graphnet as gn
from tests.schedule.machines import GPU_INTERPRETERS, GPUS, HOST, on
from tests.schedule.random_graphs import random_data, random_spec
from tests.schedule.seeds import for_seeds


@on(HOST, *GPUS)
@for_seeds(12)
def test_training_and_prediction_agree(machine, seed):
    spec = random_spec(seed)
    x, y = random_data(spec, rows=23)
    native = machine.with_threads(1 + seed % 4).compile(spec, dtype="float64")
    interpreted = gn.compile(spec, dtype="float64", jit=False)
    losses = [model.fit(x, y, epochs=2, batch_size=7).loss for model in (native, interpreted)]
    np.testing.assert_allclose(*losses, rtol=1e-8)
    np.testing.assert_allclose(native.predict(x), interpreted.predict(x), rtol=0, atol=1e-7)


@on(HOST.with_threads(2), *GPUS, *GPU_INTERPRETERS)
def test_prediction_follows_every_change_of_the_weights(machine):
    """Generated code keeps the weights rearranged, and both ways keep batch norm's scale."""
    nodes = [
        {"name": "h", "op": "dense", "units": 90},
        {"name": "norm", "op": "batch_norm"},
        {"name": "out", "op": "dense", "units": 3},
    ]
    spec = {"version": 1, "inputs": {"x": {"shape": [80]}}, "nodes": nodes, "loss": {"op": "mse"}}
    model, (x, y) = machine.compile(spec, dtype="float64"), random_data(spec, rows=40)
    changes = [
        lambda: model.step(x, y),
        lambda: model.fit(x, y, epochs=1),
        lambda: model.set_weights({"norm.gamma": np.full(90, 2.0)}),
        lambda: model.set_masks({"h.weight": np.eye(80, 90, dtype=bool)}),
        lambda: model.step(x, y),
    ]
    for change in changes:
        before = model.predict(x)
        change()
        w = model.weights
        normal = (x @ w["h.weight"] + w["h.bias"] - w["norm.running_mean"]) / np.sqrt(
            w["norm.running_var"] + 1e-5
        )
        expected = (normal * w["norm.gamma"] + w["norm.beta"]) @ w["out.weight"] + w["out.bias"]
        assert not np.allclose(before, expected)
        np.testing.assert_allclose(model.predict(x), expected, atol=1e-12)
