import sys
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import graphnet as gn
from graphnet.estimators import GraphNetClassifier, GraphNetRegressor

QUICK = {"hidden_layer_sizes": (8,), "dropout": 0, "epochs": 6, "learning_rate": 0.1, "jit": False}


@pytest.mark.parametrize("kind", [GraphNetClassifier, GraphNetRegressor])
def test_scikit_learns_own_checks(kind):
    """On the template with fewer members and bins, since the checks fit a hundred times."""
    spec = gn.template("tabular")
    members, embedded, hidden, *_, votes, out = spec.nodes
    nodes = [members.replace(members=4), embedded.replace(bins=4), hidden.replace(units=8)]
    options = QUICK | {"hidden_layer_sizes": None}
    check_estimator(kind(spec.replace(nodes=[*nodes, votes, out]), **options), on_skip=None)


def test_a_pipeline_is_searched_in_two_processes():
    x = np.random.default_rng(0).normal(size=(200, 2))
    pipeline = make_pipeline(StandardScaler(), GraphNetRegressor(**QUICK, batch_size=10))
    rates = {"graphnetregressor__learning_rate": [1e-6, 0.1]}
    search = GridSearchCV(pipeline, rates, cv=2, n_jobs=2).fit(x, 500 + 30 * x[:, 0])
    assert search.best_params_ == {"graphnetregressor__learning_rate": 0.1}
    assert search.best_score_ > 0.9


def test_without_scikit_learn_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "graphnet.estimators")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"graphnet-compiler\[sklearn\]"):
        import_module("graphnet.estimators")


def test_the_parameters_replace_the_templates_values():
    x = np.random.default_rng(0).normal(size=(40, 2))
    options = QUICK | {"hidden_layer_sizes": (7, 5), "dropout": 0.3, "batch_size": 9}
    regressor = GraphNetRegressor(**options).fit(x, x[:, 0])
    spec, history = regressor.model_.spec, regressor.history_
    assert [node.options["units"] for node in spec.nodes if node.activation] == [7, 5]
    assert [node.options["rate"] for node in spec.nodes if node.op == "dropout"] == [0.3, 0.3]
    assert (spec.train.batch_size, len(history.loss), history.val_loss) == (9, 6, [])


def test_a_frame_may_hold_text():
    frame = pd.DataFrame({"sound": ["miaow", "woof"] * 30, "age": np.arange(60) % 7 / 2})
    classifier = GraphNetClassifier(**QUICK).fit(frame, ["cat", "dog"] * 30)
    assert classifier.predict(frame[:2]).tolist() == ["cat", "dog"]
    assert classifier.feature_names_in_.tolist() == ["sound", "age"]


def rare_positives(rows=300):
    rng = np.random.default_rng(0)
    y = rng.random(rows) < 0.1
    return rng.normal(size=(rows, 2)) + y[:, None], np.where(y, "rare", "usual")


def test_class_weight_is_a_sample_weight_by_label():
    x, y = rare_positives()
    plain = GraphNetClassifier(**QUICK).fit(x, y)
    balanced = GraphNetClassifier(**QUICK, class_weight="balanced").fit(x, y)
    assert (balanced.predict(x) == "rare").sum() > 2 * (plain.predict(x) == "rare").sum() + 10
    by_label = GraphNetClassifier(**QUICK, class_weight={"rare": 8}).fit(x, y)
    by_row = GraphNetClassifier(**QUICK).fit(x, y, np.where(y == "rare", 8, 1))
    np.testing.assert_allclose(by_label.predict_proba(x), by_row.predict_proba(x))


def test_rows_of_a_frame_with_no_weight_count_for_nothing():
    x, y = rare_positives()
    frame, y[:20] = pd.DataFrame(x, columns=["a", "b"]), "stray"
    weighted = GraphNetClassifier(**QUICK).fit(frame, y, y != "stray").predict_proba(frame)
    without = GraphNetClassifier(**QUICK).fit(frame[20:], y[20:]).predict_proba(frame)
    np.testing.assert_allclose(weighted, np.insert(without, 1, 0, axis=1))


@pytest.mark.parametrize("form", [np.asarray, lambda x: pd.DataFrame(x, columns=["a", "b"])])
def test_several_labels_a_row(form):
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = np.column_stack([x > 0, x.sum(axis=1) > 1])
    classifier = GraphNetClassifier(**QUICK, batch_size=32).fit(form(x), y)
    assert classifier.predict_proba(form(x)).shape == (300, 3)
    assert (classifier.predict(form(x)) == y).mean() > 0.9


def test_repeated_rows_do_not_make_a_pass_ask_for_weights():
    x = np.random.default_rng(0).normal(size=(20, 2))[[0, *range(20)]]
    model = GraphNetRegressor(**QUICK).fit(x, x[:, 0]).model_
    assert not model.train_state.row_weighted
    model = GraphNetRegressor(**QUICK).fit(x, x[:, 0], np.arange(21)).model_
    assert model.train_state.row_weighted
