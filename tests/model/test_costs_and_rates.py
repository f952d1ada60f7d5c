"""What passes need of a model: the cost of each node, another precision, and their own rates."""

import numpy as np
import pytest

import graphnet as gn

SPEC = {
    "inputs": {"x": {"shape": [32]}},
    "nodes": [
        {"name": "h", "op": "dense", "units": 64, "activation": "relu"},
        {"name": "y", "op": "dense", "units": 32},
    ],
    "loss": {"op": "mse"},
    "train": {"optimizer": {"name": "sgd", "lr": 0.1}},
}
X = np.random.default_rng(0).normal(size=(8, 32))


def test_the_work_of_a_product_is_its_terms_and_the_fetching_of_its_weights():
    work = gn.compile(SPEC).costs.work(rows=16)
    assert work["h"].products == work["y"].products == 32 * 64 * (16 // 2 + 3)
    assert work["h"].elementwise > work["y"].elementwise > work["y"].attention == 0


def test_rebuild_changes_the_precision_and_keeps_the_weights():
    model = gn.compile(SPEC)
    narrow = model.rebuild(model.spec, precision="bfloat16")
    assert narrow.backend == gn.compile(SPEC, precision="bfloat16").backend
    assert narrow.rebuild(model.spec, precision="float32").backend == model.backend
    np.testing.assert_array_equal(narrow.weights["h.weight"], model.weights["h.weight"])


def test_a_scaled_rate_is_a_lower_rate():
    scaled = gn.compile(SPEC, jit=False)
    lower = scaled.copy(optimizer={"name": "sgd", "lr": 0.025})
    scaled.scale_learning_rate(0.25)
    for model in (scaled, lower):
        model.fit(X, X, epochs=2, progress=False)
    np.testing.assert_allclose(scaled.weights["h.weight"], lower.weights["h.weight"], atol=1e-7)
    with pytest.raises(gn.SpecError, match="0 or more"):
        scaled.scale_learning_rate(-1)
