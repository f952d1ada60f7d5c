"""A log-loss takes the logits of a sigmoid or softmax, even through a change of shape."""

import numpy as np
import pytest

import graphnet as gn
from tests.passes.nets import assert_same, build, dense, node, rows


@pytest.mark.parametrize(
    ("activation", "units", "loss", "last"),
    [
        ("sigmoid", 1, "binary_cross_entropy", node("y", "reshape", shape=[])),
        ("sigmoid", 1, "logistic", node("y", "identity")),
        ("softmax", 2, "cross_entropy", node("y", "flatten")),
    ],
)
def test_the_activation_is_not_applied_twice(activation, units, loss, last):
    x, y = rows(9, 4), np.arange(9) % 2
    plain = build([dense("z", units=units, init="glorot")], loss={"op": loss})
    layer = dense("z", units=units, activation=activation)
    reshaped = build([layer, last], loss={"op": loss})
    assert reshaped.evaluate(x, y) == pytest.approx(plain.evaluate(x, y), rel=1e-12)
    assert_same(reshaped.predict_proba(x), plain.predict_proba(x))


def test_classes_must_stay_on_the_last_axis():
    nodes = [dense("z", activation="softmax"), node("y", "flatten")]
    with pytest.raises(gn.SpecError, match="'y' has reshaped those of the softmax in 'z'"):
        build(nodes, shape=[3, 2], loss={"op": "cross_entropy"})


def test_probabilities_that_were_joined_are_refused():
    heads = [dense(name, "x", units=1, activation="sigmoid") for name in "ab"]
    with pytest.raises(gn.SpecError, match=r"'y' has been through 'sigmoid'.*apply it last"):
        build([*heads, node("y", "concat", "a", "b")], loss={"op": "binary_cross_entropy"})
