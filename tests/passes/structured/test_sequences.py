"""Heads, feed-forward neurons and recurrent units, on rows of different lengths."""

import numpy as np
import pytest

from tests.passes.nets import build, dense, node, scrambled

SHAPE = ["time", 6]


def sequences(count=60, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(rng.integers(1, 7), 6)) for _ in range(count)]


def cut(model, remove, criterion="obs", rows=60, **options):
    x = sequences(rows)
    keys = {"level": "unit", "remove": remove, "retrain_epochs": 0, "criterion": criterion}
    return model.apply("obd", x, model.predict(x) + 1, **keys, **options)


def assert_predicts_alike(small, model, atol=1e-8):
    x = sequences(9, seed=1)
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=atol)


def net(*nodes):
    return scrambled(build([*nodes, node("mean", "global_avg_pool"), dense("y")], shape=SHAPE))


def silence(model, name, rows):
    weight = model.weights[name]
    weight[rows] = 0
    model.set_weights({name: weight})


@pytest.mark.parametrize("criterion", ["obd", "obs"])
@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, (2, None)),
        ({"rotary": True, "causal": True, "dropout": 0.1}, (2, None)),
        ({"kv_heads": 2}, (2, 1)),
        ({"kv_heads": 1, "bias": False}, (2, 1)),
    ],
)
def test_heads_that_nothing_reads_go(options, left, criterion):
    model = net(node("a", "attention", heads=4, head_size=2, **options))
    silence(model, "a.output", slice(4))
    small = cut(model, 0.5, criterion, nodes=["a"])
    assert (small.layers["a"].plugin.heads, small.layers["a"].plugin.kv_heads) == left
    assert_predicts_alike(small, model)


def test_heads_between_dense_layers_go_with_their_reshapes():
    nodes = []
    for name in "qkv":
        nodes += [dense(name, "x", units=6), node(name * 2, "reshape", shape=["time", 3, 2])]
    nodes += [node("a", "dot_product_attention", "qq", "kk", "vv")]
    model = net(*nodes, node("joined", "reshape", shape=["time", 6]), dense("out"))
    silence(model, "out.weight", [0, 1, 4, 5])
    small = cut(model, 0.67, nodes=["q", "k", "v"])
    assert small.layers.shapes["a"][1:] == (1, 2)
    assert_predicts_alike(small, model)


@pytest.mark.parametrize("rounds", [1, 3])
def test_the_last_group_of_heads_that_share_keys_counts_as_one_unit(rounds):
    nodes = []
    for name, heads in zip("qkv", (4, 2, 2), strict=True):
        nodes += [dense(name, "x", units=2 * heads)]
        nodes += [node(name * 2, "reshape", shape=["time", heads, 2])]
    nodes += [node("a", "dot_product_attention", "qq", "kk", "vv")]
    model = net(*nodes, node("joined", "reshape", shape=["time", 8]), dense("out"))
    small = cut(model, 0.5, nodes=["q", "k", "v"], rounds=rounds)
    assert small.report.summary["layers"] == [{"name": "q+k+v", "before": 2, "after": 1}]
    assert small.report.summary["reached"] == 0.5 and small.layers.shapes["a"][1] == 2


def test_heads_go_with_their_share_of_a_learned_bias():
    nodes = [node("bias", "parameter", shape=[3, 1, 1]) | {"inputs": []}]
    model = net(*nodes, node("a", "attention", "x", "bias", heads=3, masked="add"))
    silence(model, "a.output", slice(2))
    small = cut(model, 0.3, nodes=["a"])
    assert small.weights["bias.value"].shape == (2, 1, 1)
    assert_predicts_alike(small, model)


def test_a_gated_layer_loses_a_unit_from_each_half():
    halves = [node("gate", "slice", "h", stop=4), node("value", "slice", "h", start=4)]
    model = net(dense("h", units=8), *halves, node("glu", "mul", "gate", "value"), dense("out"))
    silence(model, "out.weight", [1])
    small = cut(model, 0.25, nodes=["h"])
    assert small.layers["h"].plugin.units == 6
    assert_predicts_alike(small, model)


def test_a_head_stands_in_for_its_twin():
    model = net(node("a", "attention", heads=3))
    twins = {name: w for name, w in model.weights.items() if name[:3] in ("a.q", "a.k", "a.v")}
    model.set_weights({name: w[..., [0, 1, 2, 3, 0, 1]] for name, w in twins.items()})
    small = cut(model, 0.3, rows=1500, nodes=["a"])
    assert 1 in small.report.summary["survivors"]["a"]
    assert_predicts_alike(small, model, atol=0.02)


@pytest.mark.parametrize("op", ["rnn", "gru", "lstm"])
@pytest.mark.parametrize("width", [4, 32])  # The wider one joins its two products in one.
def test_recurrent_units_that_nothing_reads_go(op, width):
    model = net(node("r", op, units=width, output="all", bidirectional=True))
    idle = np.arange(1, width, 2)
    for name in ("r.recurrent", "r.recurrent_reverse"):
        silence(model, name, idle)
    silence(model, "y.weight", [*idle, *(idle + width)])
    small = cut(model, 0.5)
    assert small.layers["r"].plugin.units == width // 2
    assert_predicts_alike(small, model)
