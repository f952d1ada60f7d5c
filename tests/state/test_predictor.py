"""A repeated `predict` takes short cuts, and none of them may show."""

import numpy as np
import pytest

import graphnet as gn

LINE = {"inputs": {"x": {"shape": [300]}}, "nodes": [{"name": "y", "op": "dense", "units": 9}]}


def test_each_answer_is_right_and_the_callers_own():
    model, rng = gn.compile(LINE), np.random.default_rng(0)
    large = rng.normal(size=(400, 300)).astype(np.float32)  # read where it lies, if it can be
    batches = [large[:200], large[200:], large[::2], np.asfortranarray(large[:200]), large[:200]]
    batches += [large[:200].astype(np.float64), large[:199], large[:1], large[1:2], large[:200]]
    answers = [model.predict(x) for x in batches]
    for x, answer in zip(batches, answers, strict=True):
        np.testing.assert_allclose(answer, x @ model.weights["y.weight"], atol=1e-5)


def test_indices_are_checked_every_time():
    table = {"name": "y", "op": "embedding", "vocabulary": 5, "units": 2}
    model = gn.compile({"inputs": {"x": {"shape": [1]}}, "nodes": [table]})
    model.predict(np.array([[4]]))
    with pytest.raises(gn.DataError, match="not an index"):
        model.predict(np.array([[5]]))
