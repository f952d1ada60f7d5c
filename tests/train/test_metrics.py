"""scikit-learn is the oracle. The models pass their inputs on as their scores."""

import pickle

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.dummy import DummyClassifier

import graphnet as gn
from graphnet.train import metrics
from tests.model.support import build

ROWS = 2500  # several chunks


def passing_on(shape, loss, **keys):
    nodes = [{"name": "out", "op": "identity"}]
    return build({"inputs": {"x": {"shape": shape}}, "nodes": nodes, "loss": {"op": loss}, **keys})


@pytest.fixture(params=[False, True], ids=["plain", "weighted"])
def weights(request):
    rng = np.random.default_rng(1)
    return rng.random(ROWS) * (rng.random(ROWS) > 0.1) if request.param else None


def scores_with_ties(*shape):
    return np.random.default_rng(0).normal(size=(ROWS, *shape)).round(1)


def noisy(scores):
    return scores + np.random.default_rng(2).normal(size=scores.shape)


def by_scikit_learn(y, labels, scores, weights, **how):
    weighted = {"sample_weight": weights}
    return {
        "accuracy": sk.accuracy_score(y, labels, **weighted),
        "balanced_accuracy": sk.balanced_accuracy_score(y, labels, **weighted),
        "auc": sk.roc_auc_score(y, scores, multi_class="ovr", **weighted),
        "average_precision": sk.average_precision_score(y, scores, **weighted),
        "f1": sk.f1_score(y, labels, zero_division=0, **how, **weighted),
        "precision": sk.precision_score(y, labels, zero_division=0, **how, **weighted),
        "recall": sk.recall_score(y, labels, **how, **weighted),
    }


def without_loss(found):
    return {name: value for name, value in found.items() if name != "loss"}


@pytest.mark.parametrize(
    ("width", "loss"), [(1, "binary_cross_entropy"), (1, "hinge"), (2, "cross_entropy")]
)
def test_two_classes(width, loss, weights):
    model, x = passing_on([width], loss), scores_with_ties(width)
    y = (noisy(x)[:, -1] > 1).astype(int)
    expected = by_scikit_learn(y, model.predict_label(x), model.predict_proba(x)[:, 1], weights)
    assert without_loss(model.evaluate(x, y, weights)) == pytest.approx(expected)


def test_many_classes_of_which_one_is_never_given(weights):
    model, x = passing_on([4], "cross_entropy"), scores_with_ties(4)
    y, x = noisy(x).argmax(axis=1), x - [0, 0, 0, 9]
    answers = model.predict_label(x), model.predict_proba(x)
    expected = by_scikit_learn(y, *answers, weights, average="macro")
    assert without_loss(model.evaluate(x, y, weights)) == pytest.approx(expected)


def test_classes_at_each_position(weights):
    model, x = passing_on([2, 3], "cross_entropy"), scores_with_ties(2, 3)
    y = noisy(x).argmax(axis=-1)
    answers = model.predict_label(x).ravel(), model.predict_proba(x).reshape(-1, 3)
    each = None if weights is None else weights.repeat(2)
    expected = by_scikit_learn(y.ravel(), *answers, each, average="macro")
    assert without_loss(model.evaluate(x, y, weights)) == pytest.approx(expected)


def test_several_questions_are_averaged(weights):
    model, x = passing_on([3], "binary_cross_entropy"), scores_with_ties(3)
    y = (noisy(x) > 0.5).astype(int)
    columns = zip(y.T, model.predict_label(x).T, model.predict_proba(x).T, strict=True)
    each = [by_scikit_learn(*column, weights) for column in columns]
    expected = {name: np.mean([one[name] for one in each]) for name in each[0]}
    assert without_loss(model.evaluate(x, y, weights)) == pytest.approx(expected)


def test_each_column_of_numbers_has_its_own(weights):
    x = scores_with_ties(2) * [1, 100]
    y, weighted = noisy(x), {"sample_weight": weights}
    found = passing_on([2], "mse").evaluate(x, y, weights)
    assert found["mae"] == pytest.approx(sk.mean_absolute_error(y, x, **weighted))
    for name, metric in (
        ("rmse", sk.root_mean_squared_error),
        ("r2", sk.r2_score),
        ("mae", sk.mean_absolute_error),
    ):
        expected = metric(y, x, multioutput="raw_values", **weighted)
        assert [found[f"y0_{name}"], found[f"y1_{name}"]] == pytest.approx(expected)


def test_a_tables_targets_are_measured_under_their_names_and_in_their_units():
    rng = np.random.default_rng(0)
    table = {name: rng.normal(size=50) * size for name, size in {"a": 1, "cm": 9, "g": 900}.items()}
    spec = {"inputs": {"x": {"shape": "auto"}}, "loss": "auto"}
    spec["nodes"] = [{"name": "out", "op": "dense", "units": "auto"}]
    model = build(spec, data=table, target=["cm", "g"])
    found, errors = model.evaluate(table), model.predict(table) - np.c_[table["cm"], table["g"]]
    assert [found["cm_mae"], found["g_mae"]] == pytest.approx(abs(errors).mean(axis=0))


def test_two_targets_of_one_node_have_a_metric_each():
    losses = [{"op": "mse", "target": name} for name in "ab"]
    spec = {"inputs": {"x": {"shape": [1]}}, "nodes": [{"name": "o", "op": "identity"}]}
    x = scores_with_ties(1)
    found = build(spec | {"loss": losses}).evaluate(x, {"a": x + 1, "b": x + 100})
    assert (found["o_a_rmse"], found["o_b_rmse"]) == pytest.approx((1, 100))


def test_the_spec_may_name_the_positive_class():
    model = passing_on([1], "binary_cross_entropy", data={"positive": "fraud"})
    x = scores_with_ties(1)
    y = np.where(noisy(x)[:, 0] > -1, "ok", "fraud")
    found = model.evaluate(model.dataset(x, y))
    assert found["f1"] == pytest.approx(sk.f1_score(y, model.predict_label(x), pos_label="fraud"))
    is_given = model.predict_label(x, threshold=0.2) == "fraud"
    assert (is_given == (model.predict_proba(x)[:, 0] >= 0.2)).all()


def test_a_threshold_is_a_probability_between_two_classes():
    model, x = passing_on([2], "cross_entropy"), np.log([[0.9, 0.1], [0.7, 0.3], [0.2, 0.8]])
    assert model.predict_label(x, threshold=0.25).tolist() == [0, 1, 1]
    with pytest.raises(gn.SpecError, match="from 0 to 1"):
        model.predict_label(x, threshold=25)
    with pytest.raises(gn.SpecError, match="two classes, but 'out' has 3"):
        passing_on([3], "cross_entropy").predict_label(np.eye(3), threshold=0.5)


def test_an_undefined_metric_is_left_out_with_the_reason():
    model = passing_on([1], "binary_cross_entropy")
    with pytest.warns(match="precision, since the model gives no row the class 1"):
        found = model.evaluate([-1, -2, -3], [0, 1, 0])
    assert (found["recall"], found["f1"], list(found.undefined)) == (0, 0, ["precision"])
    found = pickle.loads(pickle.dumps(model.evaluate([1, -1], [1, 1], metrics=["auc", "recall"])))
    assert without_loss(found) == {"recall": 0.5}
    with pytest.raises(KeyError, match="auc is undefined, since every row has the class 1"):
        found["auc"]
    assert model.evaluate([1], [1], [0], metrics=["accuracy"]).undefined.keys() == {"accuracy"}


def test_scores_beyond_the_limit_are_not_kept(monkeypatch):
    monkeypatch.setattr(metrics, "MOST_SCORES", 2000)
    x = scores_with_ties(1)
    found = passing_on([1], "hinge").evaluate(x, x > 0, metrics=["auc", "f1"])
    assert "2,000 scores" in found.undefined["auc"] and found["f1"] == 1


def test_the_baseline_is_the_commonest_class_or_the_mean(weights):
    x = scores_with_ties(3)
    y = (x + np.array([0, 1, 0])).argmax(axis=1)
    dummy = DummyClassifier().fit(x, y, weights)
    answers = dummy.predict(x), dummy.predict_proba(x)
    expected = by_scikit_learn(y, *answers, weights, average="macro")
    assert passing_on([3], "cross_entropy").baseline(x, y, weights) == pytest.approx(expected)
    rare = passing_on([1], "hinge").baseline(x[:, 0], x[:, 0] > 2, weights)
    assert (rare["auc"], rare["recall"]) == pytest.approx((0.5, 0)) and rare["accuracy"] > 0.9
    deviations = abs(x[:, 0] - np.average(x[:, 0], weights=weights))
    found = passing_on([1], "mse").baseline(x[:, 1], x[:, 0], weights)
    assert (found["r2"], found["mae"]) == pytest.approx((0, np.average(deviations, 0, weights)))


def test_the_history_has_the_baseline_of_the_validation_data():
    x = np.linspace(-1, 1, 50)
    nodes = [{"name": "out", "op": "dense", "units": 1}]
    model = build({"inputs": {"x": {"shape": [1]}}, "nodes": nodes, "loss": {"op": "hinge"}})
    history = model.fit(x, x > 0, validation=(x, x > 0.8), epochs=1)
    found = [history.baseline[f"val_{name}"] for name in ("accuracy", "auc", "f1")]
    assert found == pytest.approx([0.9, 0.5, 0])
