import pytest

from graphnet.graph import Target, build_graph, loss_operand, trace
from tests.spec.helpers import dense, net, node, refusal

TWO_INPUTS = {"x": {"shape": [3]}, "z": {"shape": [3]}}
TWO_HEADS = (dense("a", 2), dense("b", 1, "x"))


def test_nodes_may_stand_in_any_order():
    graph = build_graph(net(node("sum", "add", "b", "a"), dense("b", 4, "x"), dense("a", 4, "x")))
    assert [each.name for each in graph.nodes] == ["b", "a", "sum"]
    assert graph.outputs == ["sum"]
    assert graph.shapes == {"x": (3,), "b": (4,), "a": (4,), "sum": (4,)}
    assert set(graph.network.edges) == {("x", "a"), ("x", "b"), ("a", "sum"), ("b", "sum")}
    expected = {"op": "dense", "shape": (4,), "parameters": 16, "inserted_by": None}
    assert graph.network.nodes["a"] == expected


def test_a_node_reads_the_one_before_unless_it_takes_no_input():
    graph = build_graph(
        net(dense("a"), node("p", "parameter", shape=[2]), node("s", "add", "a", "p"))
    )
    assert [each.inputs for each in graph.nodes] == [("x",), (), ("a", "p")]


def test_a_long_chain_needs_no_recursion():
    graph = build_graph(net(*(node(f"n{i}", "relu") for i in range(2000))))
    assert graph.outputs == ["n1999"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (net(dense("h"), dense("h")), "nodes[1].name (node 'h'): the name 'h' is already taken"),
        (net(dense("x")), "nodes[0].name (node 'x'): the name 'x' is already taken"),
        (net(dense("one"), dense("b", 2, "on")), "no input or node 'on'. Did you mean 'one'?"),
        (net(dense("a", 2, "b"), dense("b")), "depends on itself: a -> b -> a"),
        (net(dense("a", 2, "a")), "depends on itself: a -> a"),
        (net(node("r", "relu", "x", "x")), "(node 'r'): 'relu' takes 1 input, but gets 2"),
        (net(node("s", "sub")), "(node 's'): 'sub' takes 2 inputs, but gets 1"),
        (net(dense("h", activation="sub")), "'sub' takes 2 inputs, so it is no activation"),
        (net(dense("h"), node("s", "add", "h", "x")), "It reads 'h' [rows, 2] and 'x' [rows, 3]."),
        (net(inputs=TWO_INPUTS), "the first node must name its 'inputs'"),
        (net(dense("h", 2, "x"), inputs=TWO_INPUTS), "inputs.z: it reaches no output or loss"),
        (net(*TWO_HEADS), "nothing reads the nodes ['a', 'b']"),
        (net(*TWO_HEADS, outputs=["a"]), "nodes[1] (node 'b'): it reaches no output or loss"),
        (net(outputs=["hh"]), "outputs[0]: there is no node 'hh'. Did you mean 'h'?"),
        (net(outputs=["h", "h"]), "outputs[1]: 'h' is listed twice"),
        (net(dense("h", 10**12)), "(node 'h'): its array 'weight' would be [3, 1000000000000]"),
        (net(loss={"op": "mse", "input": "hh"}), "loss.input: there is no node 'hh'"),
        (net(*TWO_HEADS, outputs=["a", "b"], loss=[{"op": "mse"}]), "loss[0]: the key 'input'"),
        (net(dense("h", 1), loss={"op": "cross_entropy"}), "or use 'binary_cross_entropy'"),
        (net(dense("h", activation="sigmoid"), loss={"op": "cross_entropy"}), "needs logits"),
        (net(loss={"op": "cross_entropy", "class_weight": [1]}), "1 entries for 2 classes"),
        (net(loss={"op": "mse", "target": "x"}), "loss.target: 'h' is [2], but 'x' is [3]"),
        (net(loss=[{"op": "mse"}, {"op": "hinge"}]), "loss[1].target: 'h' must hold margin"),
    ],
)
def test_a_graph_that_does_not_fit_together_gets_one_line(spec, expected):
    [line] = refusal(spec).splitlines()
    assert expected in line


def test_shape_errors_are_reported_for_each_branch_but_not_downstream():
    bad = [node(name, "reshape", "x", shape=[2]) for name in "ab"]
    lines = refusal(net(*bad, node("s", "add", "a", "b"))).splitlines()
    assert [line.partition(":")[0] for line in lines] == [
        "nodes[0] (node 'a')",
        "nodes[1] (node 'b')",
    ]


def test_each_head_with_a_loss_is_an_output():
    losses = [{"op": "cross_entropy", "input": "a"}, {"op": "mse", "input": "b", "target": "age"}]
    graph = build_graph(net(*TWO_HEADS, loss=losses))
    assert graph.outputs == ["a", "b"]
    assert graph.targets == {"a": Target("a", (2,), "classes"), "age": Target("b", (1,), "numbers")}


def test_an_autoencoder_needs_no_target_from_the_data():
    assert build_graph(net(dense("h", 3), loss={"op": "mse", "target": "x"})).targets == {}


@pytest.mark.parametrize(
    "nodes", [[dense("h", activation="softmax")], [dense("h"), node("p", "softmax")]]
)
@pytest.mark.parametrize("op", ["cross_entropy", "mse"])
def test_only_a_log_loss_sees_through_softmax(nodes, op):
    graph = build_graph(net(*nodes, loss={"op": op}))
    traced = trace(graph, training=True)
    expected = traced.values[graph.outputs[0]] if op == "mse" else traced.before_activation["h"]
    assert loss_operand(graph, traced, graph.losses[0]) is expected
