import sys
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from graphnet.estimators import GraphNetClassifier, GraphNetRegressor

QUICK = {"hidden_layer_sizes": (8,), "dropout": 0, "epochs": 6, "learning_rate": 0.1, "jit": False}


@pytest.mark.parametrize("kind", [GraphNetClassifier, GraphNetRegressor])
def test_scikit_learns_own_checks(kind):
    check_estimator(kind(**QUICK), on_skip=None)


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


def test_a_frame_may_hold_text():
    frame = pd.DataFrame({"sound": ["miaow", "woof"] * 30, "age": np.arange(60) % 7 / 2})
    classifier = GraphNetClassifier(**QUICK).fit(frame, ["cat", "dog"] * 30)
    assert classifier.predict(frame[:2]).tolist() == ["cat", "dog"]
    assert classifier.feature_names_in_.tolist() == ["sound", "age"]
