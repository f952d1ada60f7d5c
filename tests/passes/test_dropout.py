import pytest

import graphnet as gn
from tests.passes.nets import RESIDUAL, TWO_LAYERS, build, dense, names, node


def dropouts(model):
    """What each dropout reads, and its rate."""
    return {n.inputs[0]: n.plugin.rate for n in model.spec.nodes if n.op == "dropout"}


def test_it_follows_each_hidden_activation():
    model = build(TWO_LAYERS, {"pass": "dropout", "rate": 0.2, "input_rate": 0.1})
    assert dropouts(model) == {"x": 0.1, "h1": 0.2, "a2": 0.2}
    assert model.apply("dropout", input_rate=0.3).spec == model.spec


@pytest.mark.parametrize(
    "nodes",
    [
        [dense("y", activation="sigmoid")],
        [dense("h"), node("a", "relu"), node("y", "reshape", shape=[2, 2])],
        [dense("h", activation="softmax"), dense("y")],
        [dense("h"), node("p", "softmax"), dense("y")],
        [dense("h", activation="linear"), dense("y")],
    ],
)
def test_outputs_softmaxes_and_linear_layers_get_none(nodes):
    assert dropouts(build(nodes, "dropout")) == {}


PROJECTED = [
    *RESIDUAL[:3],
    dense("short", "stem"),
    node("sum", "add", "short", "outer"),
    dense("y"),
]


def test_skip_paths_get_none():
    assert dropouts(build(RESIDUAL, "dropout")).keys() == {"inner", "sum"}
    assert dropouts(build(PROJECTED, "dropout")).keys() == {"inner"}


def test_indices_get_none():
    nodes = [node("e", "embedding", vocabulary=3, units=2)]
    assert dropouts(build(nodes, {"pass": "dropout", "input_rate": 0.5})) == {}
    among_numbers = [node("ids", "slice", stop=1), *nodes, node("f", "flatten")]
    among_numbers.append(node("y", "concat", "f", "x"))
    assert dropouts(build(among_numbers, {"pass": "dropout", "input_rate": 0.5})) == {}


def test_an_autoencoder_keeps_its_clean_target():
    loss = {"op": "mse", "target": "x"}
    model = build(TWO_LAYERS, {"pass": "dropout", "rate": 0, "input_rate": 0.5}, loss=loss)
    assert dropouts(model) == {"x": 0.5}
    assert model.spec.loss.target == "x"


@pytest.mark.parametrize("nodes", [TWO_LAYERS, RESIDUAL, PROJECTED])
@pytest.mark.parametrize("position", ["before", "after"])
def test_the_order_of_batch_norm_and_dropout_does_not_matter(nodes, position):
    norm = {"pass": "batch_norm", "position": position}
    assert build(nodes, norm, "dropout").spec == build(nodes, "dropout", norm).spec


@pytest.mark.parametrize(
    ("position", "layer", "expected"),
    [
        ("before", "h1", "h1 h1_norm h1_relu h1_dropout h2 h2_norm a2 y"),
        ("before", "h2", "h1 h1_norm h1_relu h2 h2_norm a2 a2_dropout y"),
        ("after", "h1", "h1 h1_norm h1_dropout h2 a2 h2_norm y"),
        ("after", "h2", "h1 h1_norm h2 a2 h2_norm a2_dropout y"),
    ],
)
def test_choosing_a_layer_chooses_its_activation(position, layer, expected):
    passes = [{"pass": "batch_norm", "position": position}, {"pass": "dropout", "nodes": [layer]}]
    assert names(build(TWO_LAYERS, *passes)) == expected.split()
    assert names(build(TWO_LAYERS, *passes[::-1])) == expected.split()


def test_choosing_no_activation_is_an_error():
    with pytest.raises(gn.SpecError, match="nothing that has an activation"):
        build(TWO_LAYERS, {"pass": "dropout", "nodes": ["y"]})


@pytest.mark.parametrize("last", [node("y", "concat", "a", "b"), node("y", "slice", stop=2)])
def test_layers_whose_values_are_only_joined_or_cut_are_outputs(last):
    heads = [dense("a", activation="sigmoid"), dense("b", activation="softplus")]
    heads[1]["inputs"] = ["x" if last["op"] == "concat" else "a"]
    model = build([*heads, last], "batch_norm", "dropout")
    assert names(model)[-2:] == ["b", "y"]
    assert ("a_dropout" in model.layers) == (last["op"] == "slice")
