"""The `feature` level: which inputs go, and what the smaller model takes."""

from itertools import product

import numpy as np
import pytest

import graphnet as gn
from graphnet_passes.obd.structured import ablation
from tests.passes.nets import build, dense, node, rows, scrambled


def cut(model, x, y, remove, **options):
    return model.apply("obd", x, y, level="feature", remove=remove, retrain_epochs=0, **options)


def write_table(path, names, lines):
    path.write_text("\n".join(",".join(map(str, line)) for line in [names, *lines]))
    return path


@pytest.fixture
def blind():
    """A model that makes no use of its inputs 1 and 2."""
    model = scrambled(build([dense("h", activation="tanh"), dense("y")], shape=[5]))
    model.set_weights({"h.weight": model.weights["h.weight"] * [[1], [0], [0], [1], [9]]})
    return model


def test_monks_first_problem_needs_three_attributes(tmp_path):
    names = ["a1", "a2", "a3", "a4", "a5", "a6", "class"]
    robots = product("abc", "abc", "ab", "abc", "abcd", "ab")
    lines = np.array([[*a, int(a[0] == a[1] or a[4] == "a")] for a in robots])
    train = write_table(
        tmp_path / "train.csv", names, np.random.default_rng(0).permutation(lines)[:200]
    )
    spec = {
        "inputs": {"x": {"shape": "auto"}},
        "nodes": [dense("h", units=16, activation="tanh"), dense("y", units="auto")],
        "loss": "auto",
        "train": {"optimizer": {"name": "adam", "lr": 0.02}, "epochs": 60},
        "data": {"path": train, "target": "class"},
    }
    model = gn.compile(spec, jit=False)
    model.fit(progress=False)
    small = model.apply("obd", train, level="feature", remove=0.5)
    assert small.report.summary["survivors"] == {"x": ["a1", "a2", "a5"]}
    assert {row["feature"] for row in small.report.summary["ranking"][:3]} == {"a1", "a2", "a5"}

    small.save(tmp_path / "small")
    loaded = gn.load(tmp_path / "small", jit=False)
    assert (list(loaded.features), loaded.layers.shapes["x"]) == (["a1", "a2", "a5"], (10,))
    assert loaded.evaluate(write_table(tmp_path / "all.csv", names, lines))["accuracy"] == 1
    three = write_table(tmp_path / "three.csv", ["a5", "a1", "a2"], lines[:, [4, 0, 1]])
    assert loaded.predict_label(three).astype(int).tolist() == lines[:, -1].astype(int).tolist()


def test_an_array_may_have_the_kept_features_or_all(blind, tmp_path):
    x, y = rows(50, 5), rows(50, 4)
    cut(blind, x, y, 0.4).save(tmp_path / "small")
    small = gn.load(tmp_path / "small", jit=False)
    assert (small.report.summary["survivors"], small.layers.shapes["x"]) == ({"x": [0, 3, 4]}, (3,))
    expected = blind.predict(x)
    x[:, 1] = np.nan
    for given in (x, x[:, [0, 3, 4]]):
        np.testing.assert_allclose(small.predict(given), expected)
        for _ in range(2):
            assert np.isfinite(small.copy().step(given, y))
    with pytest.raises(gn.DataError, match=r"needs \[rows, 3\]"):
        small.predict(x[:, :4])


def test_a_second_cut_still_takes_the_first_arrays(blind):
    x, y = rows(50, 5), rows(50, 4)
    smaller, first = cut(cut(blind, x, y, 0.4), x, y, 0.6), x[:, [0, 3, 4]]
    for given in (first, first[:, smaller.report.summary["survivors"]["x"]]):
        np.testing.assert_array_equal(smaller.predict(given), smaller.predict(x))


def test_a_pass_in_the_spec_leaves_a_model_for_the_same_data():
    prune = {"pass": "obd", "level": "feature", "remove": 0.5, "retrain_epochs": 2}
    train = {"optimizer": {"name": "adam", "lr": 0.1}, "epochs": 20}
    model, x = build([dense("y", units=1)], prune, train=train), rows(200, 4)
    y = x[:, 1] - x[:, 3]
    model.fit(x, y, validation=0.2, progress=False)
    assert model.report.summary["survivors"] == {"x": [1, 3]}
    model.fit(x, y, epochs=5, progress=False)
    assert model.evaluate(x, y)["r2"] > 0.99


def test_training_and_further_passes_go_on_without_the_features(tmp_path):
    prune = {"pass": "obd", "level": "feature", "remove": 0.4, "retrain_epochs": 0}
    train = {"optimizer": {"name": "adam", "lr": 0.1}, "epochs": 10}
    x = rows(200, 5)
    y = x[:, 2] - x[:, 4]
    for epochs, resume in (12, False), (14, True):
        model = build([dense("y", units=1)], prune, prune, shape=[5], train=train)
        checkpoints = gn.Checkpoints(tmp_path / "run", resume=resume)
        model.fit(x, y, validation=0.2, epochs=epochs, checkpoints=checkpoints, diagnose=True)
        assert model.weights["y.weight"].ravel() == pytest.approx([1, -1], abs=0.1)
        assert model.evaluate(x, y)["r2"] > 0.99


def test_a_feature_that_others_explain_goes_first_and_is_made_up_for(blind):
    x = rows(3000, 5)
    x[:, 4] = 2 * x[:, 0] + 1
    small = cut(blind, x, rows(3000, 4), 0.6)
    np.testing.assert_allclose(small.predict(x), blind.predict(x), atol=1e-2)


def test_a_feature_is_ranked_by_what_its_weights_do_together():
    """Feature 0 has the one large weight, but the small ones of feature 1 add up to more."""
    model = build([dense("h", units=4), dense("y", units=1)], shape=[2])
    model.set_weights({"h.weight": [[3, 0, 0, 0], [1, 1, 1, 1]], "y.weight": np.ones((4, 1))})
    x = np.array(list(product([9, 11], repeat=2)) * 250)
    ranking = cut(model, x, model.predict(x), 0).report.summary["ranking"]
    assert [row["feature"] for row in ranking] == ["1", "0"]
    assert [row["saliency"] for row in ranking] == pytest.approx([4**2, 3**2], rel=1e-3)


def test_an_image_loses_channels():
    model = scrambled(build([node("y", "conv2d", filters=2, kernel=2)], shape=[3, 3, 2]))
    model.set_weights({"y.weight": model.weights["y.weight"] * [[0], [1]]})
    x = rows(9, 3, 3, 2)
    small = cut(model, x, model.predict(x), 0.5)
    assert small.layers.shapes["x"] == (3, 3, 1)
    np.testing.assert_allclose(small.predict(x), model.predict(x))


@pytest.mark.parametrize(
    ("nodes", "keys", "options", "message"),
    [
        ([node("n", "layer_norm"), dense("y")], {}, {}, r"'x': node 'n' \(layer_norm\)"),
        ([dense("y")], {"loss": {"op": "mse", "target": "x"}}, {}, "shape is fixed"),
        ([dense("y")], {}, {"nodes": ["y"]}, "Leave out `nodes`"),
    ],
)
def test_with_no_feature_to_remove_the_error_says_why(nodes, keys, options, message):
    x = rows(9, 4)
    with pytest.raises(gn.SpecError, match=message):
        cut(build(nodes, **keys), x, None if keys else x, 0.5, **options)


def test_only_so_many_features_are_measured_one_by_one(blind, monkeypatch):
    def evaluations(most):
        monkeypatch.setattr(ablation, "_MOST_FEATURES", most)
        calls.clear()
        assert cut(blind, x, y, 0.4).report.summary["survivors"] == {"x": [0, 3, 4]}
        return len(calls)

    x, y, calls, evaluate = rows(50, 5), rows(50, 4), [], gn.Model.evaluate
    monkeypatch.setattr(
        gn.Model, "evaluate", lambda *given, **keys: calls.append(1) or evaluate(*given)
    )
    assert evaluations(5) - evaluations(2) == 2 * 3  # before the first cut, and in its round


def test_the_ranking_shows_what_the_model_leans_on_even_if_another_feature_says_the_same():
    model, x = build([dense("y", units=1)], shape=[4]), rows(500, 4)
    x[:, 1] = x[:, 0] + 0.01 * rows(500, seed=1)
    model.set_weights({"y.weight": [[3], [2], [1], [0.5]]})
    summary = cut(model, x, model.predict(x), 0.25).report.summary
    assert [row["feature"] for row in summary["ranking"]] == ["0", "1", "2", "3"]
    assert summary["survivors"] in ({"x": [0, 2, 3]}, {"x": [1, 2, 3]})
