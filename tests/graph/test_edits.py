import pytest

import graphnet as gn
from graphnet.graph import Graph, analysis, apply_graph_pass, build_graph
from graphnet.spec import load_spec
from tests.spec.helpers import dense, net, node, refusal


def names(nodes):
    return [each.name for each in nodes]


def graph_pass(name, edit):
    @gn.register(name)
    class Edit(gn.Pass):
        def edit_graph(self, graph):
            edit(self, graph)

    return Edit()


def squash(self, graph):
    for each in graph.select(self.nodes):
        graph.insert_after(each.name, graph.free_name("squash"), "tanh")


def test_inserting_moves_readers_outputs_and_losses_but_keeps_the_key_of_y():
    graph = build_graph(net(dense("a"), node("sum", "add", "a", "a"), loss={"op": "mse"}))
    graph.insert_after("a", "wide", "dense", units=5)
    graph.insert_after("sum", "end", "tanh")
    assert names(graph.nodes) == ["a", "wide", "sum", "end"]
    assert graph["sum"].inputs == ("wide", "wide")
    assert (graph.outputs, graph.is_output("sum")) == (["end"], False)
    assert graph.targets == Graph(load_spec(graph.spec.to_dict())).targets
    assert graph.targets == {"sum": ("end", (5,), "numbers")}


def test_noise_on_an_autoencoders_input_leaves_its_target_clean():
    graph = build_graph(net(dense("h", 3), loss={"op": "mse", "target": "x"}))
    graph.insert_after("x", "noise", "dropout", rate=0.5)
    assert (graph["h"].inputs, graph.losses[0].target, graph.targets) == (("noise",), "x", {})


def test_updating_and_removing_change_only_the_copy():
    original = build_graph(net(dense("a"), node("r", "relu"), dense("b")))
    graph = original.copy()
    graph.update("a", units=7, bias=False)
    graph.remove("r")
    shapes = {name: array.dims for name, array in graph.arrays.items()}
    assert shapes == {"a.weight": (3, 7), "b.weight": (7, 2), "b.bias": (2,)}
    assert names(graph.readers("a")) == ["b"]
    assert (names(original.readers("a")), original.shapes["a"]) == (["r"], (2,))


def test_edits_are_checked():
    graph = build_graph(net(dense("a"), node("sum", "add", "a", "a")))
    for edit, expected in [
        (lambda: graph.update("a", units=0), "must be more than 0"),
        (lambda: graph.update("a", name="b"), "cannot be renamed"),
        (lambda: graph.insert_after("a", "sum", "relu"), "already taken"),
        (lambda: graph.insert_after("summ", "r", "relu"), "Did you mean 'sum'"),
        (lambda: graph.remove("sum"), "it has 2 inputs"),
    ]:
        with pytest.raises(gn.SpecError, match=expected):
            edit()
    assert names(graph.nodes) == ["a", "sum"]


def test_a_run_of_edits_is_traced_once(monkeypatch):
    graph = build_graph(net(*(node(f"r{i}", "relu") for i in range(20))))
    traces, trace = [], analysis.trace
    monkeypatch.setattr(analysis, "trace", lambda *given: traces.append(given[1]) or trace(*given))
    for each in graph.nodes:
        assert graph.is_activation(each.name)
        graph.insert_after(each.name, f"{each.name}_drop", "dropout", rate=0.1)
    assert len(graph.shapes) == 41
    assert traces == [True, False]


def test_activations_are_known_by_their_primitives():
    @gn.register("cube")
    class Cube(gn.Op):
        def forward(self, ctx, x):
            return x * x * x

    yes = ["cube", "relu", "leaky_relu", "prelu", "gelu", "sigmoid", "threshold"]
    no = [node(op, op) for op in ("softmax", "batch_norm", "layer_norm", "identity", "flatten")]
    no += [node("drop", "dropout", rate=0.5), node("square", "mul", "drop", "drop"), dense("h")]
    graph = build_graph(net(*(node(op, op) for op in yes), *no))
    assert list(filter(graph.is_activation, graph.shapes)) == yes


def test_a_graph_pass_marks_its_nodes_and_leaves_the_spec():
    graph_pass("squash", squash)
    later = {"pass": "clip", "max_norm": 1, "nodes": ["squash_2"]}
    passes = [later, {"pass": "squash", "nodes": ["h?"]}]
    graph = build_graph(net(dense("h1"), dense("h2"), dense("out"), passes=passes))
    assert names(graph.nodes) == ["h1", "squash", "h2", "squash_2", "out"]
    assert graph.network.nodes["squash"]["inserted_by"] == "squash"
    assert names(graph.select(["h2"])) == ["h2", "squash_2"]
    assert graph.spec.to_dict()["passes"] == [later]


def test_a_pattern_that_matches_nothing_is_an_error():
    spec = net(dense("hidden"), passes=[{"pass": "clip", "max_norm": 1, "nodes": ["hiden"]}])
    assert refusal(spec) == "passes[0]: no node matches 'hiden'. Did you mean 'hidden'?"


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda self, graph: graph.update("h", units=9), "pass 'bad' broke the graph: .*'sum'"),
        (lambda self, graph: graph.update("h", inputs=["sum"]), "broke .* depends on itself"),
        (lambda self, graph: graph.update("h", inputs=["gone"]), "broke .* no input or node"),
        (lambda self, graph: graph.nope, "pass 'bad' raised AttributeError"),
    ],
)
def test_a_faulty_pass_is_named_and_changes_nothing(edit, expected):
    graph = build_graph(net(dense("h", 3), node("sum", "add", "h", "x")))
    before = graph.spec
    with pytest.raises(gn.PluginError, match=expected):
        apply_graph_pass(graph, graph_pass("bad", edit))
    assert graph.spec == before


def test_a_new_op_keeps_only_the_options_that_it_has_too():
    net = gn.Builder()
    net.group_norm(net.input("x", [2, 4]), groups=2, eps=0.01, name="norm")
    graph = gn.compile(net.spec()).layers
    graph.update("norm", op="rms_norm")
    assert graph["norm"].options == {"eps": 0.01}
