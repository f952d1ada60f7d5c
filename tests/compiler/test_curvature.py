"""The curvature program against Jᵀ·H·J built by brute force."""

import numpy as np
import pytest

import graphnet as gn
from tests.schedules.random_graphs import random_data, random_spec
from tests.schedules.seeds import for_seeds


def jacobian_column(model, x, name, index, nudge=1e-6):
    """How each row's outputs move with one weight."""
    original = model.weights[name]
    outputs = []
    for side in (1, -1, 0):
        moved = original.copy()
        moved[index] += side * nudge
        model.set_weights({name: moved})
        outputs.append(model.predict(x))
    return (outputs[0] - outputs[1]) / (2 * nudge)


def loss_hessians(model, x):
    outputs = model.predict(x)
    identity = np.eye(outputs.shape[1])
    if model.spec.losses[0].op == "mse":
        return np.array([2 * identity / len(identity)] * len(x))
    p = model.predict_proba(x)
    return p[:, :, None] * (identity - p[:, None, :])


def assert_curvature_is_exact(model, x, y, rng):
    hessians = loss_hessians(model, x)
    for name, curvature in model.curvature(x, y).items():
        for flat in rng.permutation(curvature.size)[:4]:
            index = np.unravel_index(flat, curvature.shape)
            column = jacobian_column(model, x, name, index)
            expected = np.einsum("ri,rij,rj->", column, hessians, column) / len(x)
            assert curvature[index] == pytest.approx(expected, rel=1e-6, abs=1e-12), name


def with_random_weights(model, rng):
    """Away from zero biases, which would put a ReLU exactly on its kink."""
    model.set_weights({k: w + rng.uniform(0.1, 0.2, w.shape) for k, w in model.weights.items()})
    return model


@for_seeds(10)
def test_random_graphs(seed):
    spec, rng = random_spec(seed), np.random.default_rng(seed)
    model = with_random_weights(gn.compile(spec, dtype="float64", jit=seed % 2 == 0), rng)
    assert_curvature_is_exact(model, *random_data(spec, rows=5), rng)


@pytest.mark.parametrize("loss", ["mse", "cross_entropy"])
def test_many_outputs_and_a_tied_weight(loss):
    tied = {"weight": "encode.weight", "transpose": True}
    nodes = [
        {"name": "encode", "op": "dense", "units": 4, "activation": "tanh"},
        {"name": "decode", "op": "dense", "units": 37, "share": tied},
    ]
    spec = {"version": 1, "inputs": {"x": {"shape": [37]}}, "nodes": nodes, "loss": {"op": loss}}
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 37)), rng.dirichlet(np.ones(37), 6)
    assert_curvature_is_exact(gn.compile(spec, dtype="float64", jit=False), x, y, rng)
