"""Single steps whose results are known by hand."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.plugin import registered


def line(optimizer, weight, loss="mae", **settings):
    """y = w · x. With `mae` and a target below y, the gradient of w is x."""
    spec = {
        "inputs": {"x": {"shape": [len(weight)]}},
        "nodes": [{"name": "y", "op": "dense", "units": 1, "bias": False}],
        "loss": {"op": loss},
        "train": {"optimizer": optimizer},
    }
    model = gn.compile(spec, **{"dtype": "float64", **settings})
    model.set_weights({"y.weight": np.transpose([weight])})
    return model


def weight_of(model):
    return model.weights["y.weight"][:, 0]


def test_rmsprop_adds_eps_outside_the_root():
    model = line({"name": "rmsprop", "lr": 1, "alpha": 0.9}, [0])
    model.step([[1e-4]], [-1])
    assert weight_of(model) == pytest.approx([-3.1613], abs=5e-5)


@pytest.mark.parametrize("jit", [True, False])
def test_adam_corrects_its_bias_to_all_the_digits_of_float32(jit):
    model = line({"name": "adam", "lr": 1, "betas": [0.9, 0.99999]}, [0], dtype="float32", jit=jit)
    model.step([[3]], [-1])
    assert weight_of(model) == pytest.approx([-1], rel=1e-6)


def test_levenberg_marquardt_divides_by_the_running_curvature():
    optimizer = {"name": "levenberg_marquardt", "lr": 0.5, "damping": 0.25, "decay": 0.5}
    model, w, average = line(optimizer, [1, -2], loss="mse"), np.array([1.0, -2.0]), 0
    for step, x in enumerate(np.array([[3.0, 0.5], [1.0, 2.0]]), 1):
        model.step([x], [1])
        average = 0.5 * average + 0.5 * (2 * x**2)
        w -= 0.5 * 2 * (w @ x - 1) * x / (average / (1 - 0.5**step) + 0.25)
        assert weight_of(model) == pytest.approx(w, rel=1e-12)


def test_levenberg_marquardt_copes_with_inputs_of_unlike_sizes():
    x = np.random.default_rng(0).normal(size=(3200, 2)) * [100, 0.5]
    model = line({"name": "levenberg_marquardt"}, [0, 0], loss="mse")
    model.fit(x, x @ [2, -3], epochs=20)
    assert weight_of(model) == pytest.approx([2, -3], abs=0.01)


@pytest.mark.parametrize(
    "name", [n for n, c in registered(gn.Optimizer).items() if c.__module__.startswith("graphnet.")]
)
def test_a_pruned_weight_stays_zero_whatever_its_momentum(name, tmp_path):
    model = line({"name": name, "weight_decay": 0.1}, [1, 1], jit=False)
    model.step([[1, 1]], [-1])
    model.set_masks({"y.weight": [[False], [True]]})
    model.save(tmp_path / "pruned.safetensors")
    for each in model, gn.load(tmp_path / "pruned.safetensors"):
        before = weight_of(each)
        each.step([[1, 1]], [-1])
        assert weight_of(each)[0] == 0
        assert weight_of(each)[1] < before[1]
