import pytest

from graphnet.graph import Graph, build_graph
from graphnet.spec import load_spec
from tests.spec.helpers import dense, net, node, refusal

BLOCKS = {
    "layer": {
        "params": ["units"],
        "defaults": {"activation": None},
        "nodes": [dense("h", "$units", activation="$activation", init="he"), node("out", "tanh")],
    },
    "funnel": {"nodes": [{"name": "pair", "block": "layer", "repeat": 2, "units": "8 - $index"}]},
    "cell": {
        "inputs": ["state", "sequence"],
        "nodes": [
            node("now", "slice", "sequence", start="$index", stop="$index + 1"),
            node("both", "concat", "state", "now"),
            dense("next", 4),
        ],
    },
}


def use(name, block="layer", **keys):
    return {"name": name, "block": block, **keys}


def build(*nodes, **keys):
    return build_graph(net(*nodes, blocks=BLOCKS, **keys))


def weights(graph):
    return [name.removesuffix(".weight") for name in graph.arrays if name.endswith(".weight")]


def test_each_repeat_has_its_own_weights_and_the_last_value_takes_the_name():
    graph = build(use("s", repeat=2, units=5, activation="relu"), loss={"op": "mse", "input": "s"})
    wires = [(each.name, *each.inputs) for each in graph.nodes]
    assert wires == [("s/0/h", "x"), ("s/0/out", "s/0/h"), ("s/1/h", "s/0/out"), ("s", "s/1/h")]
    assert weights(graph) == ["s/0/h", "s/1/h"]
    assert graph["s/1/h"].activation == "relu"
    assert graph.outputs == list(graph.targets) == ["s"]


def test_nested_blocks_pass_their_index_down():
    graph = build(use("f", "funnel", repeat=2))
    assert {name: graph.shapes[name] for name in weights(graph)} == {
        "f/0/pair/0/h": (8,),
        "f/0/pair/1/h": (8,),
        "f/1/pair/0/h": (7,),
        "f/1/pair/1/h": (7,),
    }
    assert graph["f"].inputs == ("f/1/pair/1/h",)


def test_a_recurrent_net_shares_weights_and_slices_each_step():
    graph = build(
        node("start", "parameter", shape=[4]),
        use("rnn", "cell", inputs=["start", "x"], repeat=3, share=True),
        node("all", "concat", "rnn/0/next", "rnn/1/next", "rnn/2/next"),
    )
    assert weights(graph) == ["rnn/0/next"]
    steps = [(each.options, each.inputs, each.share) for each in graph.nodes if each.op == "slice"]
    assert steps == [({"start": t, "stop": t + 1}, ("x",), None) for t in range(3)]
    assert graph["all"].inputs == ("rnn/0/next", "rnn/1/next", "rnn")
    assert Graph(load_spec(graph.spec.to_dict())).spec == graph.spec


def test_one_use_of_a_block_shares_with_another():
    graph = build(
        use("left", "funnel", frozen=True),
        use("right", "funnel", inputs=["x"], share="left"),
        node("gap", "sub", "left", "right"),
    )
    assert weights(graph) == ["left/pair/0/h", "left/pair/1/h"]
    assert not any(array.trainable for array in graph.arrays.values())


@pytest.mark.parametrize("pattern", ["s", "s/*"])
def test_a_block_node_selects_all_its_nodes(pattern):
    graph = build(use("s", units=2), dense("sum"))
    assert [each.name for each in graph.select([pattern])] == ["s/h", "s"]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([use("s", "layr")], "nodes[0].block (node 's'): unknown block 'layr'. Did you mean"),
        ([use("s")], "the key 'units' is missing: the block 'layer' needs it"),
        ([use("s", unit=2)], "has no parameter 'unit'. Did you mean 'units'?"),
        ([use("s", "cell")], "the block 'cell' takes 2 inputs"),
        ([use("s", units=0, repeat=9)], "blocks.layer.nodes[0].units (node 's/0/h'): must be more"),
        ([use("s", units=2, repeat=10**9)], "over 50,000 nodes"),
        ([use("s", units=2), dense("s/h")], "the name 's/h' is already taken"),
        (
            [use("s", units=2), dense("t", 2, "s/hh")],
            "no input or node 's/hh'. Did you mean 's/h'?",
        ),
    ],
)
def test_a_bad_use_gets_one_line(nodes, expected):
    [line] = refusal(net(*nodes, blocks=BLOCKS)).splitlines()
    assert expected in line


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"nodes": [use("again", "b")]}, "blocks.b: the block contains itself: b -> b"),
        ({"nodes": [dense("h", "$indx")]}, "unknown parameter 'indx'. Did you mean 'index'?"),
        ({"nodes": [dense("h", "1 // $index")]}, 'which here is "1 // (0)"'),
        ({"nodes": [dense("h", "$index ** 2")]}, "cannot work out"),
        ({"nodes": [dense("h", "abs($index)")]}, "cannot work out"),
        ({"nodes": [node("h", "dense", unit="$index")]}, "Did you mean 'units'?"),
        ({"nodes": [dense("h")], "output": "hh"}, "blocks.b.output: the block has no node 'hh'"),
        ({"nodes": [dense("h")], "params": ["repeat"]}, "'repeat' has its own meaning"),
    ],
)
def test_a_bad_block_gets_one_line(block, expected):
    [line] = refusal(net(use("s", "b"), blocks={"b": block})).splitlines()
    assert expected in line


@pytest.mark.parametrize(
    ("depth", "expected"), [(30, "over 50,000 nodes"), (500, "nested 501 deep")]
)
def test_blocks_that_double_at_each_level_are_refused_unexpanded(depth, expected):
    blocks = {f"b{i}": {"nodes": [use(name, f"b{i + 1}") for name in "pq"]} for i in range(depth)}
    blocks[f"b{depth}"] = {"nodes": [dense("h")]}
    assert expected in refusal(net(use("s", "b0"), blocks=blocks))
