import numpy as np
import pytest

import graphnet as gn


def spec_of(passes=(), optimizer="sgd", units=5):
    return {
        "inputs": {"x": {"shape": [7]}},
        "nodes": [
            {"name": "hidden", "op": "dense", "units": units, "activation": "tanh"},
            {"name": "out", "op": "dense", "units": 3},
        ],
        "loss": {"op": "mse"},
        "passes": list(passes),
        "train": {"optimizer": {"name": optimizer, "lr": 0.1}, "batch_size": 1},
    }


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("clip", [None, "max_norm", "per_tensor_norm"])
def test_one_row_trains_as_two_copies_of_it_do(clip, optimizer, dtype):
    spec = spec_of([{"pass": "clip", clip: 0.01}] if clip else [], optimizer)
    rng = np.random.default_rng(0)
    alone, twice = gn.compile(spec, dtype=dtype), gn.compile(spec, dtype=dtype)
    for x, y in zip(rng.normal(size=(3, 1, 7)), rng.normal(size=(3, 1, 3)), strict=True):
        assert alone.step(x, y) == pytest.approx(twice.step(x.repeat(2, 0), y.repeat(2, 0)), 1e-5)
    for name, values in alone.weights.items():
        np.testing.assert_allclose(values, twice.weights[name], atol=1e-6)


def linear(**passes):
    spec = spec_of(**passes) | {"nodes": [{"name": "out", "op": "dense", "units": 3}]}
    model = gn.compile(spec)
    model.set_weights({"out.weight": np.zeros((7, 3))})
    return model


def test_a_gradient_that_overflows_is_refused_though_its_factors_are_finite():
    model = linear()
    with pytest.raises(gn.DivergedError):
        model.step(np.full((1, 7), 1e30), np.full((1, 3), 1e10))
    assert not model.weights["out.weight"].any()


def test_a_gradient_whose_square_overflows_is_clipped():
    model = linear(passes=[{"pass": "clip", "max_norm": 1}])
    model.step(np.full((1, 7), 1e25), np.ones((1, 3)))
    assert np.linalg.norm(model.weights["out.weight"]) == pytest.approx(0.1, 1e-5)
