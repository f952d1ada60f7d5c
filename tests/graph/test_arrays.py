import numpy as np
import pytest

import graphnet as gn
from graphnet.graph import build_graph, trace
from tests.spec.helpers import dense, net, node, refusal

TIED = {"weight": "enc.weight", "transpose": True}


def test_literal_values_and_masks():
    init = {"weight": [[1, 2], [3, 4]], "bias": -1.5}
    graph = build_graph(net(dense("h", init=init, mask=[[1, 0], [0, 1]]), shape=[2]))
    values = graph.initial_values(0)
    assert values["h.weight"].tolist() == [[1, 0], [0, 4]]
    assert values["h.bias"].tolist() == [-1.5, -1.5]
    assert graph.fixed_masks["h.weight"].tolist() == [[True, False], [False, True]]


def test_weights_depend_on_the_seed_and_their_own_name_alone():
    alone = build_graph(net(dense("b", 3)))
    both = build_graph(net(dense("a", 3), dense("b", 3))).initial_values(7)
    assert np.array_equal(both["b.weight"], alone.initial_values(7)["b.weight"])
    assert not np.array_equal(both["b.weight"], alone.initial_values(8)["b.weight"])
    assert not np.array_equal(both["b.weight"], both["a.weight"])


@pytest.mark.parametrize(
    ("nodes", "init"),
    [
        ([dense("h")], "glorot"),
        ([dense("h", activation="relu")], "he"),
        ([dense("h", activation="relu", init="orthogonal")], "orthogonal"),
        ([dense("h", activation="tanh"), node("r", "relu")], "glorot"),
        ([dense("h"), dense("next", activation="relu")], "glorot"),
        (
            [dense("h", 3), node("n", "batch_norm"), node("s", "add", "n", "x"), node("r", "gelu")],
            "he",
        ),
    ],
)
def test_the_default_init_suits_the_activation_that_follows(nodes, init):
    assert build_graph(net(*nodes)).arrays["h.weight"].init == init


def test_a_tied_weight_is_one_array():
    graph = build_graph(net(dense("enc", 2), dense("dec", 3, share=TIED)))
    expected = {"enc.weight": (3, 2), "enc.bias": (2,), "dec.bias": (3,)}
    assert {name: array.dims for name, array in graph.arrays.items()} == expected
    assert trace(graph, training=True).arrays.keys() == expected.keys()


def test_the_owner_may_come_after_the_node_that_shares():
    graph = build_graph(
        net(dense("a", 3, share="b"), dense("b", 3, init=1), dense("c", 3, share="a"))
    )
    assert list(graph.arrays) == ["b.weight", "b.bias"]
    assert graph.initial_values(0)["b.weight"].sum() == 9


def test_a_frozen_batch_norm_acts_as_at_inference():
    graph = build_graph(net(node("a", "batch_norm", frozen=True), node("b", "batch_norm")))
    assert [name for name, array in graph.arrays.items() if array.trainable] == [
        "b.gamma",
        "b.beta",
    ]
    assert list(trace(graph, training=True).updates) == ["b.running_mean", "b.running_var"]
    assert trace(graph, training=False).updates == {}
    assert graph.min_rows == {"b": 2}


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([dense("h", init=[1, 2])], ".init (node 'h'): these values have shape [2], but 'weight'"),
        ([dense("h", init={"wieght": 1})], "no array 'wieght'. Did you mean 'weight'?"),
        ([dense("h", mask=[[1]])], ".mask (node 'h'): these values have shape [1, 1]"),
        ([node("h", "relu", init="he")], "'relu' has no trainable array"),
        ([node("h", "batch_norm", mask={"running_var": [1, 1, 1]})], "cannot have a mask"),
        ([dense("enc"), dense("h", share="emc")], "there is no node 'emc'. Did you mean 'enc'?"),
        ([dense("enc"), dense("h", 3, share={"weight": "enc.weight"})], 'Check "transpose"'),
        ([dense("enc"), dense("h", share={"weight": "enc.w"})], "node 'enc' has no array 'w'"),
        ([dense("enc"), dense("h", share={"wieght": "enc.weight"})], "Did you mean 'weight'?"),
        ([dense("enc"), dense("h", 3, share=TIED, init=1)], "Put the init on 'enc'"),
        ([dense("enc"), dense("h", 3, share=TIED, frozen=True)], "Freeze that instead"),
        ([dense("enc"), node("h", "relu", share="enc")], "'relu' has no arrays to share"),
        ([dense("a", share="b"), dense("b", share="a")], "shared in a circle"),
    ],
)
def test_settings_that_do_not_fit_the_arrays(nodes, expected):
    [line] = refusal(net(*nodes)).splitlines()
    assert expected in line


def test_index_limits_are_followed_back_through_views():
    def embed(name, start, stop, size):
        cut = node(f"{name}_ids", "slice", "x", start=start, stop=stop)
        return cut, node(name, "embedding", vocabulary=size, units=2)

    both = net(*embed("a", 0, 1, 9), *embed("b", 1, 3, 9), outputs=["a", "b"])
    assert build_graph(both).index_limits == {"x": 9}
    # The other columns may hold any number.
    mixed = build_graph(net(*embed("a", 0, 1, 9), *embed("b", 1, 2, 4), outputs=["a", "b"]))
    assert (mixed.index_limits, mixed.index_bounds["x"].tolist()) == ({}, [9, 4, float("inf")])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda ctx, x: 1 / 0, "op 'faulty' of node 'h' raised ZeroDivisionError"),
        (lambda ctx, x: None, "op 'faulty' of node 'h' must return a Tensor, not NoneType"),
        (lambda ctx, x: x if x > 0 else -x, "gn.math.where"),
        (lambda ctx, x: x if ctx.training else x.sum(-1), "the same shape and arrays in training"),
        (lambda ctx, x: x * ctx.param("w", [3]) + ctx.param("w", [3]), "needs its own name"),
        (lambda ctx, x: x * ctx.param("w", [3], "hee"), "gave 'w' a bad init"),
    ],
)
def test_a_faulty_op_is_named(body, expected):
    @gn.register("faulty")
    class Faulty(gn.Op):
        def forward(self, ctx, x):
            return body(ctx, x)

    with pytest.raises(gn.PluginError, match=expected):
        build_graph(net(node("h", "faulty")))


def test_a_faulty_initializer_is_named():
    @gn.register("short")
    class Short(gn.Initializer):
        def sample(self, rng, shape):
            return np.zeros(1)

    with pytest.raises(gn.PluginError, match=r"initializer 'short' of array 'h\.weight'"):
        build_graph(net(dense("h", init="short"))).initial_values(0)
