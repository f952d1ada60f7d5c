import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphnet as gn
from tests.model.support import DROP, NORM, blobs, build, classifier


def central_differences(function, x):
    steps = 1e-6 * np.eye(x.shape[1])
    return np.stack([(function(x + h) - function(x - h)) / 2e-6 for h in steps], axis=1)


def linear(weights, **keys):
    node = {"name": "out", "op": "dense", "units": 1, "init": [[w] for w in weights]}
    inputs = {"x": {"shape": [len(weights)]}}
    return {"inputs": inputs, "nodes": [node], "loss": {"op": "mse"}} | keys


@pytest.mark.parametrize("jit", [False, True])
def test_input_gradients_are_those_of_predict(jit):
    spec, (x, y) = classifier([NORM, DROP]), blobs(9)
    spec["inputs"]["x"]["std"] = [1, 2, 3, 4]
    model = build(spec, jit=jit)
    model.fit(x, np.array(["a", "b", "c"])[y], epochs=1)
    expected = central_differences(model.predict, x)
    for output in 2, -1, "c", ("out", "c"):
        assert_allclose(model.input_gradients(x, output), expected[..., 2], atol=1e-7)
    likeliest = model.predict(x).argmax(axis=1)
    assert_allclose(model.input_gradients(x), expected[np.arange(9), :, likeliest], atol=1e-7)
    hidden = central_differences(lambda x: model.activations(x, "h")["h"].sum(axis=1), x)
    assert_allclose(model.input_gradients(x, "h"), hidden, atol=1e-7)
    with pytest.raises(gn.SpecError, match="an index below 3"):
        model.input_gradients(x, 3)


def test_input_gradients_are_in_the_targets_units():
    x = np.random.default_rng(0).normal(size=(30, 2))
    spec = {"inputs": {"x": {"shape": "auto"}}, "loss": "auto"}
    spec["nodes"] = [{"name": "out", "op": "dense", "units": "auto"}]
    model = build(spec, data=(x, x * [3, 500] + 7))
    expected = central_differences(model.predict, x)
    assert_allclose(model.input_gradients(x, 1), expected[..., 1], rtol=1e-6)


def test_several_inputs_give_a_dict_and_indices_have_no_gradient():
    nodes = [
        {"name": "e", "op": "embedding", "inputs": ["id"], "vocabulary": 3, "units": 2},
        {"name": "out", "op": "mul", "inputs": ["e", "x"]},
    ]
    model = build({"inputs": {"id": {"shape": []}, "x": {"shape": [2]}}, "nodes": nodes})
    found = model.input_gradients({"id": [2, 0], "x": np.ones((2, 2))}, 0)
    assert_allclose(found["x"], model.weights["e.weight"][[2, 0]] * [1, 0])
    assert found["id"].tolist() == [0, 0]


def test_importance_is_the_rise_in_loss():
    """Shuffling a unit-variance column of weight w adds 2w² to an exact model's squared error."""
    x = np.random.default_rng(0).normal(size=(4000, 3))
    given = x.copy()
    found = build(linear([2, 0, 1])).importance(given, x @ [2, 0, 1])
    assert found == pytest.approx({0: 8, 1: 0, 2: 2}, rel=0.06)
    assert (given == x).all()


def test_a_tables_column_is_shuffled_as_a_whole():
    rng = np.random.default_rng(0)
    table = {"noise": rng.normal(size=300), "town": rng.choice(["a", "b", "c"], 300)}
    table["y"] = np.where(table["town"] == "b", "yes", "no")
    spec = {"inputs": {"x": {"shape": "auto"}}, "loss": "auto"}
    spec["nodes"] = [{"name": "out", "op": "dense", "units": "auto"}]
    model = build(
        spec | {"train": {"optimizer": {"name": "adam", "lr": 0.1}}}, data=table, target="y"
    )
    model.fit(table)
    found = model.importance(table, max_rows=200)
    assert list(found) == ["noise", "town"] and found["town"] > 1 > 100 * abs(found["noise"])


@pytest.mark.parametrize(
    "op", [{"op": "identity"}, {"op": "dropout", "rate": 0}, {"op": "flatten"}]
)
def test_a_node_that_changes_nothing_has_its_own_gradient_in_a_trace(op):
    spec = linear([1, 2])
    spec["nodes"] += [{"name": "skip", **op}, {"name": "o", "op": "add", "inputs": ["skip", "out"]}]
    traced = build(spec).trace([[1, 1]], [0])
    assert [traced[name].gradient.item() for name in ("o", "skip", "out")] == [12, 12, 24]
