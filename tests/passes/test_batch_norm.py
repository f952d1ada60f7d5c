import numpy as np
import pytest

import graphnet as gn
from tests.passes.nets import (
    CONVOLUTIONAL,
    IMAGE,
    RESIDUAL,
    TWO_LAYERS,
    assert_same,
    build,
    dense,
    names,
    node,
    rows,
    scrambled,
)


def biases(model):
    return {name.removesuffix(".bias") for name in model.weights if name.endswith(".bias")}


def test_it_stands_ahead_of_the_activation_and_replaces_the_bias():
    model = build(TWO_LAYERS, {"pass": "batch_norm", "decay": 0.5})
    assert names(model) == ["h1", "h1_norm", "h1_relu", "h2", "h2_norm", "a2", "y"]
    assert biases(model) == {"y"}
    assert model.layers["h1_norm"].plugin.decay == 0.5
    assert model.graph.nodes["h1_relu"]["inserted_by"] == "batch_norm"


def test_behind_the_activation_the_bias_stays():
    model = build(TWO_LAYERS, {"pass": "batch_norm", "position": "after"})
    assert names(model) == ["h1", "h1_norm", "h2", "a2", "h2_norm", "y"]
    assert biases(model) == {"h1", "h2", "y"}


def test_it_stands_ahead_of_an_add():
    assert build(RESIDUAL, "batch_norm").layers["sum"].inputs == ("stem_relu", "outer_norm")


@pytest.mark.parametrize(
    "tail",
    [
        [node("p", "softmax")],
        [node("p", "sigmoid"), node("image", "reshape", shape=[2, 2])],
        [node("own", "batch_norm"), dense("y")],
        [node("a", "relu"), node("own", "batch_norm"), dense("y")],
    ],
)
def test_outputs_and_layers_that_have_a_norm_are_left_alone(tail):
    nodes = [dense("h"), *tail]
    assert names(build(nodes, "batch_norm")) == names(build(nodes))


@pytest.mark.parametrize("first", ["before", "after"])
@pytest.mark.parametrize("second", ["before", "after"])
def test_a_second_time_it_inserts_nothing(first, second):
    once = build(TWO_LAYERS, {"pass": "batch_norm", "position": first}, "dropout")
    assert once.apply("batch_norm", position=second).spec == once.spec


def test_nodes_narrows_it():
    model = build(TWO_LAYERS, {"pass": "batch_norm", "nodes": ["*2"]})
    assert names(model) == ["h1", "h2", "h2_norm", "a2", "y"]
    for pattern, cause in ("h3", "no node matches"), ("a2", "names no dense"):
        with pytest.raises(gn.SpecError, match=cause):
            build(TWO_LAYERS, {"pass": "batch_norm", "nodes": [pattern]})


def test_a_layer_that_sees_no_data_has_no_batch_to_normalise():
    nodes = [node("start", "parameter", shape=[4]), dense("h"), node("y", "add", "x", "h")]
    assert names(build(nodes, "batch_norm")) == ["start", "h", "y"]


def test_a_taken_name_is_avoided():
    assert names(build([dense("h"), dense("h_norm")], "batch_norm")) == ["h", "h_norm_2", "h_norm"]


SHARED = [
    dense("a", activation="relu"),
    dense("b", share="a", activation="relu"),
    dense("c", share={"weight": "a.weight", "transpose": True}),
    dense("still", frozen=True, activation="prelu"),
    dense("y"),
]
WITH_SETTINGS = [
    dense("a", activation={"op": "leaky_relu", "slope": 0.3}, mask=np.tri(4).tolist()),
    dense("b", activation="prelu", init={"bias": 1, "slope": 0.1}, mask={"slope": [0, 1, 1, 1]}),
    dense("c", activation="prelu"),
    dense("d", activation="prelu", share="c"),
    dense("y"),
]


def test_shared_and_frozen_arrays_stay_as_they_are():
    model = build(SHARED, "batch_norm")
    assert biases(model) == {"a", "c", "still", "y"}
    assert not model.layers.arrays["still_prelu.slope"].trainable


def test_an_activation_takes_its_settings_along():
    weights = build(WITH_SETTINGS, "batch_norm").weights
    assert weights["b_prelu.slope"].tolist() == [0, 0.1, 0.1, 0.1]


@pytest.mark.parametrize("position", ["before", "after"])
@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("nodes", [TWO_LAYERS, RESIDUAL, SHARED, WITH_SETTINGS, CONVOLUTIONAL])
def test_a_trained_model_predicts_the_same(nodes, with_data, position):
    shape = IMAGE if nodes is CONVOLUTIONAL else (4,)
    model, x = scrambled(build(nodes, shape=shape)), rows(9, *shape)
    data = (rows(20, *shape, seed=1), rows(20, 4)) if with_data else ()
    normed = model.apply("batch_norm", *data, position=position, eps=0.01)
    assert len(names(normed)) > len(names(model))
    assert_same(normed.predict(x), model.predict(x))


def test_with_data_training_does_not_jump():
    model, x = scrambled(build(TWO_LAYERS)), rows(2000, 4)
    y = model.predict(x)
    assert model.apply("batch_norm", x, y).step(x, y) < 1e-5
    assert model.apply("batch_norm").step(x, y) > 0.1


def test_choosing_only_an_output_layer_is_an_error():
    with pytest.raises(gn.SpecError, match="names no hidden layer"):
        build(TWO_LAYERS, {"pass": "batch_norm", "nodes": ["y"]})
