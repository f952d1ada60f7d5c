"""A repeated `predict` takes a fast path, which must change no answer and skip no needed check."""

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


TOKENS = {
    "inputs": {"ids": {"shape": ["time"], "dtype": "int64"}},
    "nodes": [
        {"name": "table", "op": "embedding", "vocabulary": 20, "units": 8},
        {"name": "mix", "op": "attention", "heads": 2},
    ],
}


@pytest.mark.parametrize("wrapped", [lambda ids: ids, lambda ids: {"ids": ids}])
def test_a_batch_of_tokens_like_the_one_before_is_still_checked_and_computed_afresh(wrapped):
    model, plain, rng = gn.compile(TOKENS), gn.compile(TOKENS, jit=False), np.random.default_rng(0)
    batches = [rng.integers(20, size=(3, length)) for length in (5, 5, 6, 5, 5)]
    found = []
    for ids in batches:
        found.append(model.predict(wrapped(ids)))
        model.predict([ids[0], ids[1, :2], ids[2]])  # the same executable, with other lengths
    for ids, y in zip(batches, found, strict=True):
        np.testing.assert_allclose(y, plain.predict(list(ids)), atol=1e-5)

    model.set_weights({"table.weight": np.zeros((20, 8))})
    assert not model.predict(wrapped(batches[0])).any()
    batches[0][2, 4] = 20
    with pytest.raises(gn.DataError, match=r"row 2.*not an index"):
        model.predict(wrapped(batches[0]))
