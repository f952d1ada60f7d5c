import numpy as np
import pytest

import graphnet as gn

CONV = {"op": "conv2d", "filters": 5, "kernel": 3, "padding": "same"}
NORM, RELU = {"op": "batch_norm"}, {"op": "relu"}
BEFORE_POOLING = {
    "activation": [CONV, RELU],
    "norm": [CONV, NORM, RELU],
    "dropout": [CONV, NORM, {"op": "gelu"}, {"op": "dropout", "rate": 0.3}],
    "layer_norm": [CONV, {"op": "layer_norm"}, {"op": "prelu"}],
    "group_norm": [CONV, {"op": "group_norm", "groups": 5}, RELU],
    "residual": [CONV, NORM, RELU, CONV, NORM, {"op": "add", "inputs": ["n2", "n4"]}, RELU],
}


def spec_of(layers, pool, shape=(6, 4, 2)):
    layers = [*layers, pool, {"op": "flatten"}, {"op": "dense", "units": 3}]
    return {
        "inputs": {"x": {"shape": list(shape)}},
        "nodes": [{"name": f"n{n}", **layer} for n, layer in enumerate(layers)],
        "loss": {"op": "mse"},
        "train": {"optimizer": {"name": "sgd", "lr": 0.1}, "batch_size": 4},
    }


@pytest.mark.parametrize(
    ("layers", "pool"),
    [
        *((name, {"op": "max_pool"}) for name in BEFORE_POOLING),
        ("norm", {"op": "avg_pool"}),
        ("norm", {"op": "max_pool", "size": [3, 4]}),
        ("norm", {"op": "max_pool", "size": [4, 2]}),  # which leaves rows of the image out
    ],
)
def test_a_step_is_the_interpreters(layers, pool):
    spec, rng = spec_of(BEFORE_POOLING[layers], pool), np.random.default_rng(0)
    x, y = rng.integers(2, size=(4, 6, 4, 2)).astype(float), rng.normal(size=(4, 3))
    x[0] = 1  # so that windows hold equal maxima
    fused, plain = (gn.compile(spec, dtype="float64", jit=jit) for jit in (True, False))
    assert fused.step(x, y) == pytest.approx(plain.step(x, y), 1e-12)
    for name, values in fused.weights.items():
        np.testing.assert_allclose(values, plain.weights[name], atol=1e-12)


def test_neither_the_pooled_image_nor_its_gradient_is_stored():
    schedule = gn.compile(spec_of(BEFORE_POOLING["norm"], {"op": "max_pool"})).schedule
    stored = [x for kernel in schedule.kernels for x in kernel.stores if x.row_size == 6 * 4 * 5]
    # The convolution's result, and the gradients at both ends of the norm.
    assert len(stored) == 3
