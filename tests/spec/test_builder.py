import copy

import numpy as np
import pytest

import graphnet as gn


def test_it_makes_the_spec_that_json_does():
    net = gn.Builder("digits")
    hidden = net.dense(net.input("x", [64], divide=16), units=8, activation="relu")
    net.dense(hidden, units=10, name="logits")
    assert net.spec(loss="cross_entropy", train={"epochs": 3}) == gn.load_spec(
        {
            "name": "digits",
            "inputs": {"x": {"shape": [64], "divide": 16}},
            "nodes": [
                {"name": "dense1", "op": "dense", "units": 8, "activation": "relu"},
                {"name": "logits", "op": "dense", "units": 10},
            ],
            "loss": {"op": "cross_entropy"},
            "train": {"epochs": 3},
        }
    )


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a + b * a - b / a,
        lambda a, b: 2 * a + 1 - (b - 3) / 4,
        lambda a, b: (1 - a) * -b + np.float32(0.5) * a,
        lambda a, b: sum([a, b, a]) @ b,
    ],
)
def test_arithmetic_is_numpys(formula):
    net = gn.Builder()
    result = formula(net.input("a", [2, 2]), net.input("b", [2, 2]))
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 5, 2, 2))
    model = gn.compile(net.spec(outputs=result), jit=False, dtype="float64")
    np.testing.assert_allclose(model.predict({"a": a, "b": b}), formula(a, b))


def test_a_value_stands_for_its_name():
    net = gn.Builder()
    x = net.input("x", [3])
    first = net.dense(x, units=3)
    second = net.dense(first, units=3, share=first)
    spec = net.spec(outputs=[first], loss={"op": "mse", "input": second, "target": x})
    assert (spec.outputs, spec.nodes[1].share) == (("dense1",), "dense1")
    assert (spec.loss.input, spec.loss.target) == ("dense2", "x")


def test_an_op_without_inputs_reads_nothing():
    net = gn.Builder()
    net.input("x", [2]) + net.parameter(shape=[2], init=[1, 2])
    assert gn.compile(net.spec(), jit=False).predict([[10, 20]]).tolist() == [[11, 22]]


def test_numbered_names_avoid_those_that_are_taken():
    net = gn.Builder()
    assert net.relu(net.relu(net.input("relu1", [1]), name="relu2")).name == "relu3"


def test_ops_are_attributes_like_any_other():
    net = gn.Builder()
    assert "conv2d" in dir(net)
    assert not hasattr(net, "conv9d")
    net.relu(net.input("x", [1]))
    assert copy.deepcopy(net).spec() == net.spec()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda net, x: net.dens(x, units=1), "Did you mean 'dense'"),
        (lambda net, x: net.dense(x, unit=1), "Did you mean 'units'"),
        (lambda net, x: net.dense(x, 10), "Give options by name"),
        (lambda net, x: net.relu(x, name="x"), "already an input or a node named 'x'"),
        (lambda net, x: x + gn.Builder().input("x", [2]), "another builder"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(mistake, words):
    net = gn.Builder()
    x = net.input("x", [2])
    with pytest.raises(gn.SpecError, match=words):
        mistake(net, x)
    assert len((x + x).builder.spec().nodes) == 1
