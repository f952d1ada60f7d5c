"""Optimal Brain Surgeon, and the factors of the Gauss-Newton matrix that it works on."""

import numpy as np
import pytest

import graphnet as gn
from tests.passes.nets import build, dense, node, rows, scrambled


@pytest.mark.parametrize("jit", [False, True])
def test_the_factors_weigh_real_positions_by_their_squared_gradient(jit):
    nodes = [dense("h", units=3), node("mean", "global_avg_pool"), dense("y", units=1)]
    spec = {"inputs": {"x": {"shape": ["time", 2]}}, "nodes": nodes, "loss": {"op": "mse"}}
    model, rng = gn.compile(spec, jit=jit), np.random.default_rng(0)
    x = [rng.normal(1000, 1, (rng.integers(1, 6), 2)) for _ in range(1500)]
    row_weights = rng.uniform(0.5, 1.5, len(x))
    data = model.dataset(x, np.zeros(len(x)), row_weights)
    [found] = model.kronecker_factors(data, ["h.weight"])

    lengths = np.array(list(map(len, x)))
    weights, points = np.repeat(data.row_weights / lengths**2, lengths), np.concatenate(x)
    last = model.weights["y.weight"]
    np.testing.assert_allclose(found.mean, np.average(points, 0, weights), rtol=1e-5)
    expected = np.cov(points.T, aweights=weights, bias=True)
    np.testing.assert_allclose(found.covariance, expected, atol=2e-3)
    np.testing.assert_allclose(found.outputs, 2 * last @ last.T * weights.sum() / len(x), rtol=1e-3)


def test_of_two_weights_on_like_inputs_one_goes_and_the_other_makes_up():
    model, x = build([dense("y", units=1)], shape=[3]), rows(2000, 3)
    x[:, 1] = x[:, 0] + 0.01 * rows(2000, seed=1)
    model.set_weights({"y.weight": [[2], [1], [0.2]]})
    y, options = model.predict(x), {"remove": 0.3, "retrain_epochs": 0}
    damaged, mended = (model.apply("obd", x, y, criterion=c, **options) for c in ("obd", "obs"))
    assert damaged.weights["y.weight"].ravel().tolist() == [2, 1, 0]
    np.testing.assert_allclose(mended.weights["y.weight"].ravel(), [3, 0, 0.2], atol=0.02)
    row = mended.report.rows[1]
    assert row["predicted_rise"] == pytest.approx(row["rise"], rel=0.1)


def test_the_rise_that_is_predicted_for_units_is_the_real_one():
    nodes = [dense("h", units=30, activation="tanh"), dense("mix", units=6), dense("y", units=1)]
    model, x = scrambled(build(nodes)), rows(3000, 4)
    options = {"level": "unit", "nodes": ["h"], "retrain_epochs": 0, "criterion": "obs"}
    row = model.apply("obd", x, model.predict(x), remove=0.7, **options).report.rows[1]
    assert row["predicted_rise"] == pytest.approx(row["rise"], rel=0.05)
