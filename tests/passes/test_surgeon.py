"""Optimal Brain Surgeon, and the factors of the Gauss-Newton matrix that it works on."""

import numpy as np
import pytest

import graphnet as gn
from tests.passes.nets import build, dense, node, rows, scrambled


@pytest.mark.parametrize("jit", [False, True])
def test_the_factors_weigh_real_positions_by_their_gradient(jit):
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
    np.testing.assert_allclose(found.mean, np.average(points, 0, weights**0.25), rtol=1e-5)
    expected = np.cov(points.T, aweights=weights**0.25, bias=True)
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


@pytest.mark.parametrize(("loss", "units"), [("cross_entropy", 3), ("binary_cross_entropy", 1)])
def test_without_labels_the_models_own_answers_stand_in(loss, units):
    nodes = [dense("h", units=20, activation="tanh"), dense("y", units=units)]
    model, x = scrambled(build(nodes, loss={"op": loss})), rows(300, 4)
    small = model.apply("obd", x, level="unit", criterion="obs", retrain_epochs=2)
    first, *_, last = small.report.rows
    same = np.mean(small.predict_label(x) == model.predict_label(x))
    assert first["accuracy"] == 1 and last["accuracy"] == pytest.approx(same, abs=1e-4)
    assert same > 0.85


def test_a_speedup_becomes_the_operations_that_are_timed_as_enough(monkeypatch):
    monkeypatch.setattr(gn.timing, "latency_ms", lambda model, rows: model.costs.flops + 160)
    model, x = scrambled(build([dense("h", units=50), dense("y")])), rows(100, 4)
    small = model.apply("obd", x, level="unit", speedup=2, retrain_epochs=0)
    assert small.layers.shapes["h"] == (18,)  # 960 / (16 · 18 + 160) is 2.14
    with pytest.raises(gn.SpecError, match=r"out of reach.* 5\.45 times"):
        model.apply("obd", x, level="unit", speedup=6)


def test_a_table_may_lack_its_labels_but_not_hold_wrong_ones(tmp_path):
    def table(name, *last):
        lines = zip(["a", "1", "2", "3", "4"], ["b", "4", "1", "0", "2"], *last, strict=True)
        (tmp_path / name).write_text("\n".join(map(",".join, lines)))
        return tmp_path / name

    model = build([dense("h"), dense("y", units=1)], shape=[2])
    model.fit(table("good.csv", ["size", "5", "7", "6", "9"]), "size", epochs=1, progress=False)
    assert model.apply("obd", table("bare.csv"), retrain_epochs=0).report.rows[0]["loss"] < 1e-20
    with pytest.raises(gn.DataError, match="size"):
        model.apply(
            "obd", table("bad.csv", ["size", "big", "small", "big", "big"]), retrain_epochs=0
        )


def test_the_predicted_rise_follows_a_confident_classifier():
    nodes = [dense("h", units=60, activation="tanh"), dense("y", units=10)]
    model = scrambled(build(nodes, shape=[30], loss={"op": "cross_entropy"}))
    model.set_weights({"y.weight": model.weights["y.weight"] * 4})
    options = {"level": "unit", "retrain_epochs": 0, "criterion": "obs", "remove": 0.6}
    row = model.apply("obd", rows(3000, 30), **options).report.rows[1]
    assert row["predicted_rise"] == pytest.approx(row["rise"], rel=0.25)
