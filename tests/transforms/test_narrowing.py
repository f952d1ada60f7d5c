"""A classifier's last block works only at the position that is read."""

import numpy as np
import pytest

import graphnet as gn
from tests.passes.nets import dense, node


def classifier(length, position, causal, jit=True):
    nodes = [
        node("attend", "attention", heads=2, causal=causal),
        node("sum", "add", "x", "attend"),
        node("norm", "layer_norm"),
        dense("wide", units=40, activation="gelu"),
        dense("back", units=8),
        node("block", "add", "norm", "back"),
        node("one", "slice", axis=0, start=position, stop=position + 1 or None),
    ]
    return gn.compile({"inputs": {"x": {"shape": [length, 8]}}, "nodes": nodes}, jit=jit)


@pytest.mark.parametrize(
    ("length", "position", "causal"), [("time", 0, False), ("time", -1, True), (5, 2, False)]
)
def test_the_answer_is_that_of_the_whole_block(length, position, causal):
    model, rng = classifier(length, position, causal), np.random.default_rng(0)
    x = [rng.normal(size=(size if length == "time" else length, 8)) for size in (4, 1, 7)]
    whole = [row[[position]] for row in model.activations(x, "block")["block"]]
    np.testing.assert_allclose(model.predict(x), whole, atol=1e-5)


def test_the_other_positions_cost_nothing():
    model = classifier(5, 0, False, jit=False)
    assert "[rows, 5, 40]" not in str(model.schedule) and "40]" in str(model.schedule)
    keys_and_values, at_one = 5 * 2 * 8 * 8, 2 * 8 * 8 + 2 * 5 * 8 + 2 * 8 * 40
    assert model.costs.flops == 2 * (keys_and_values + at_one)
