"""The curvature program against Jᵀ·H·J built by brute force."""

import numpy as np
import pytest

import graphnet as gn
from tests.schedule.random_graphs import random_data, random_spec
from tests.schedule.seeds import for_seeds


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


def scalar_model(*nodes):
    return gn.compile(
        {"inputs": {"x": {"shape": [2]}}, "nodes": nodes, "loss": {"op": "mse"}}, dtype="float64"
    )


@pytest.mark.parametrize("rows", [1, 300])
def test_it_is_the_diagonal_and_not_the_row_sums(rows):
    model = scalar_model({"name": "y", "op": "dense", "units": 1, "bias": False})
    found = model.curvature(np.ones((rows, 2)), np.arange(rows))
    np.testing.assert_allclose(found["y.weight"], [[2], [2]])


def test_it_is_positive_where_the_second_derivative_is_not():
    model = scalar_model({"name": "y", "op": "dense", "units": 1, "activation": "tanh", "init": 1})
    found = model.curvature([[1, 0]], [-1])
    assert found["y.weight"][0, 0] == pytest.approx(0.3528, abs=5e-5)


def test_row_order_does_not_matter_and_sampling_comes_close():
    hidden = {"name": "h", "op": "dense", "units": 3, "activation": "tanh"}
    model = scalar_model(hidden, {"name": "y", "op": "dense", "units": 5})
    x, y = np.split(np.random.default_rng(0).normal(size=(20_000, 7)), [2], axis=1)
    exact, backward = model.curvature(x, y), model.curvature(x[::-1], y[::-1])
    for name, sampled in model.curvature(x, y, sampled=True).items():
        np.testing.assert_allclose(backward[name], exact[name])
        np.testing.assert_allclose(sampled, exact[name], rtol=0.06)
    assert not np.allclose(model.curvature(x, y, sampled=True)["h.weight"], exact["h.weight"])


def test_a_loss_on_classes_with_no_stated_hessian_takes_that_of_cross_entropy():
    @gn.register("focal")
    class Focal(gn.Loss):
        task = "classes"

        def forward(self, prediction, target):
            log_p = gn.math.log_softmax(prediction)
            return -(target * (1 - gn.math.exp(log_p)) ** 2 * log_p).sum(-1)

    net, rng = gn.Builder(), np.random.default_rng(0)
    net.dense(net.input("x", [4]), units=3)
    model = gn.compile(net.spec(loss="focal"), dtype="float64", jit=False)
    assert_curvature_is_exact(model, rng.normal(size=(5, 4)), [0, 1, 2, 0, 1], rng)
