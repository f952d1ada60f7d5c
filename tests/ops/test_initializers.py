import numpy as np
import pytest

import graphnet as gn

KERNEL = (3, 3, 40, 80)  # fan-in 360, fan-out 720


def sample(name, shape, **options):
    return gn.lookup(gn.Initializer, name)(**options).sample(np.random.default_rng(0), shape)


@pytest.mark.parametrize(
    ("name", "options", "mean", "variance"),
    [
        ("he", {}, 0, 2 / 360),
        ("he", {"gain": 3}, 0, 18 / 360),
        ("glorot", {}, 0, 2 / 1080),
        ("normal", {}, 0, 1 / 360),
        ("normal", {"mean": 2, "std": 0.1}, 2, 0.01),
        ("uniform", {}, 0, 1 / 1080),
        ("uniform", {"low": 1, "high": 1.3}, 1.15, 0.09 / 12),
        ("zeros", {}, 0, 0),
        ("ones", {}, 1, 0),
    ],
)
def test_moments(name, options, mean, variance):
    values = sample(name, KERNEL, **options)
    assert values.shape == KERNEL
    assert values.mean() == pytest.approx(mean, abs=0.003)
    assert values.var() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (2, 2, 3, 5), (4,), ()])
def test_orthogonal(shape):
    matrix = sample("orthogonal", shape, gain=2).reshape(-1, shape[-1] if shape else 1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)


@pytest.mark.parametrize(
    ("activation", "variance"), [("relu", 2 / 100), ("gelu", 2 / 100), ("tanh", 2 / 400)]
)
@pytest.mark.parametrize("passes", [[], [{"pass": "batch_norm"}]])
def test_the_default_suits_the_activation(activation, variance, passes):
    nodes = [
        {"name": "h", "op": "dense", "units": 300, "activation": activation},
        {"name": "y", "op": "dense", "units": 1},
    ]
    model = gn.compile({"inputs": {"x": {"shape": [100]}}, "nodes": nodes, "passes": passes})
    assert model.weights["h.weight"].var() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("ends", [{"low": 0}, {"low": 1, "high": 0}])
def test_a_uniform_range_needs_both_ends_in_order(ends):
    node = {"name": "y", "op": "dense", "units": 1, "init": {"name": "uniform", **ends}}
    with pytest.raises(gn.SpecError, match="`low`"):
        gn.compile({"inputs": {"x": {"shape": [2]}}, "nodes": [node]})
