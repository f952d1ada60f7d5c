"""What goes with a unit, what holds one, and that the graph without it computes the same."""

import numpy as np
import pytest

import graphnet as gn
from tests.schedule.random_graphs import random_data, random_spec
from tests.schedule.seeds import for_seeds


@gn.register("units_gated")
class Gated(gn.Op):
    def forward(self, ctx, x):
        half = x.dims[-1] // 2
        return x[..., :half] * gn.math.sigmoid(x[..., half:]) * ctx.param("gain", [half], "normal")


@gn.register("units_layer")
class OwnLayer(gn.Op):
    power: int = 4
    width: int

    def forward(self, ctx, x):
        weight = ctx.param("matrix", [self.width, x.dims[-1]])
        return gn.math.tanh(x @ weight.T) ** self.power


@gn.register("units_by_width")
class ByWidth(gn.Op):
    def forward(self, ctx, x):
        return x / x.dims[-1]


@gn.register("units_by_position")
class ByPosition(gn.Op):
    def forward(self, ctx, x):
        return x * gn.math.arange(x.dims[-1])


@gn.register("units_noisy_mean")
class MixesInTraining(gn.Op):
    def forward(self, ctx, x):
        return x - x.mean(-1, keepdims=True) if ctx.training else x


@gn.register("units_host")
class Host(gn.ArrayOp):
    def compute(self, xp, x):
        return xp.cumsum(x, -1)


def node(op, *inputs, **keys):
    return {"name": op, "op": op, **({"inputs": inputs} if inputs else {}), **keys}


def dense(name, units, *inputs, **keys):
    return node("dense", *inputs, name=name, units=units, **keys)


def conv(name, filters, *inputs, **keys):
    keys = {"kernel": 3, "padding": "same", "activation": "tanh"} | keys
    return node("conv2d", *inputs, name=name, filters=filters, **keys)


def compiled(spec):
    """With no array left at a value that could hide a wrong slice."""
    model, rng = gn.compile(spec, jit=False, dtype="float64"), np.random.default_rng(0)
    model.set_weights({k: w + rng.uniform(0, 0.2, w.shape) for k, w in model.weights.items()})
    return model


def net(shape, *nodes):
    spec = {"inputs": {"x": {"shape": shape}}, "nodes": [*nodes, dense("out", 2)]}
    return compiled(spec | {"loss": {"op": "mse"}})


def silence(model, units, removed):
    """Zeroes the weights by which dense and convolutional layers read these units."""
    for name, weight in model.weights.items():
        if name.endswith(".weight") and not name.startswith("embedding"):
            weight[..., np.isin(units.along(name)[-2], removed), :] = 0
            model.set_weights({name: weight})


def check_removal(model, units, removed, x=None):
    if x is None:
        x = np.random.default_rng(1).normal(size=(5, *model.layers.shapes["x"]))
    silence(model, units, removed)
    weights = {name: units.sliced(name, w, removed) for name, w in model.weights.items()}
    small = model.rebuild(units.without(removed), weights)
    narrow = x[..., ~np.isin(units.layers["x"], removed)] if "x" in units.layers else x
    np.testing.assert_allclose(small.predict(narrow), model.predict(x), rtol=1e-9, atol=1e-12)
    return small


def some_units(units, rng):
    spared = [rng.choice(each) for each in units.layers.values()]
    return np.setdiff1d(np.flatnonzero(rng.random(units.count) < 0.6), spared)


@for_seeds(12)
def test_units_and_features_that_nothing_reads_can_go_from_random_graphs(seed):
    spec = random_spec(seed)
    x, _ = random_data(spec, 4)
    for features in (None, {"x": range(x.shape[-1])}):
        model = compiled(spec)
        units = gn.UnitMap(model.layers, features)
        removed = units.allowed(some_units(units, np.random.default_rng(seed)))
        small = check_removal(model, units, removed, x)
        for name, each in units.layers.items():
            assert small.layers.shapes[name][-1] == np.isin(each, removed, invert=True).sum()


@pytest.mark.parametrize(
    "between",
    [
        [node("batch_norm"), node("prelu"), node("dropout")],
        [node("max_pool", padding="same"), node("avg_pool", count_padding=False), node("flatten")],
        [node("random_flip"), node("random_crop", padding=1), node("global_avg_pool")],
        [node("transpose", axes=[2, 0, 1]), node("flatten")],
        [node("reshape", shape=[16, -1]), node("slice", axis=0, stop=3)],
        [node("transpose"), node("softmax"), node("transpose", name="back")],
        [node("concat", "x", "a", "a"), node("batch_norm")],
        [node("parameter", shape=[4, 4, 6]), node("mul", "a", "parameter")],
        [node("global_avg_pool"), dense("gate", 6, activation="sigmoid"), node("mul", "a", "gate")],
        [conv("depthwise", 6, groups=6), node("batch_norm")],
    ],
    ids=lambda nodes: "-".join(each["name"] for each in nodes),
)
def test_filters_pass_through(between):
    model = net([4, 4, 2], conv("a", 6), *between)
    units = gn.UnitMap(model.layers)
    assert (units.count, units.stops) == (6, {"out": "out"})
    assert check_removal(model, units, units.layers["a"][[0, 3, 4]]).layers["a"].plugin.filters == 3


def test_a_sum_ties_units_and_a_concat_does_not():
    layers = [dense(name, units, "x") for name, units in (("a", 2), ("b", 3), ("c", 5))]
    model = net([3], *layers, node("concat", "a", "b"), node("add", "concat", "c"))
    units = gn.UnitMap(model.layers)
    found = units.layers
    assert found["c"].tolist() == [*found["a"], *found["b"]] == [0, 1, 2, 3, 4]
    assert units.work.tolist() == [3 + 3 + 2] * 5
    small = check_removal(model, units, [1, 2, 4])
    assert [small.layers.shapes[name] for name in "abc"] == [(1,), (1,), (2,)]


def test_groups_stay_even():
    model = net([3, 3, 1], conv("a", 6), conv("b", 4, groups=2))
    units = gn.UnitMap(model.layers)
    assert units.layers["a"].tolist() == [0, 1, 2, 0, 1, 2]
    assert units.layers["b"].tolist() == [3, 4, 3, 4]
    assert check_removal(model, units, [1, 3]).weights["b.weight"].shape == (3, 3, 2, 2)


def test_shared_weights_tie_their_layers():
    steps = [dense("a", 4), dense("b", 4, activation="tanh"), dense("c", 4, share="b")]
    model = net([3], *steps)
    units = gn.UnitMap(model.layers)
    assert units.count == 4
    assert check_removal(model, units, [0, 2]).weights["b.weight"].shape == (2, 2)


def test_users_ops_need_no_rule_of_their_own():
    model = net([3], node("units_layer", width=4), node("units_gated"))
    units = gn.UnitMap(model.layers)
    assert units.layers["units_layer"].tolist() == [0, 1, 0, 1]
    small = check_removal(model, units, [0])
    assert small.layers["units_layer"].options == {"width": 2}


@pytest.mark.parametrize(
    "stop",
    [
        node("softmax"),
        node("layer_norm"),
        node("slice", start=2),
        node("add", "a", "x"),
        node("matmul", "a", "a"),
        *map(node, ["units_host", "units_by_width", "units_by_position", "units_noisy_mean"]),
    ],
    ids=lambda each: each["name"],
)
def test_an_op_that_mixes_units_or_counts_on_their_number_holds_them(stop):
    flat = node("reshape", name="flat", shape=[-1])
    units = gn.UnitMap(net([6], dense("a", 6), stop, flat, dense("b", 3)).layers)
    assert units.stops == {"a": stop["name"], "out": "out"}
    assert (units.layers["a"].max(), units.layers["b"].tolist()) == (-1, [0, 1, 2])


@pytest.mark.parametrize(
    "step", [node("reshape", shape=[2, 3]), node("slice", stop=3)], ids=lambda each: each["name"]
)
def test_an_op_that_states_sizes_follows_a_cut(step):
    flat = node("reshape", name="flat", shape=[-1])
    model = net([6], dense("a", 6), step, flat, dense("b", 3))
    units = gn.UnitMap(model.layers)
    for unit in np.unique(units.layers["a"][units.layers["a"] >= 0]):
        assert check_removal(model, units, [unit]).layers.shapes["a"] < (6,)
    assert units.stops == {"out": "out"}


def test_a_cut_that_a_node_cannot_follow_is_refused_or_made_smaller():
    units = gn.UnitMap(net([3], dense("a", 3)).layers)
    with pytest.raises(gn.SpecError, match="node 'a' cannot follow"):
        units.without([2, 0, 1])
    assert units.allowed([2, 0, 1]).tolist() == [2, 0]


def test_literal_inits_masks_and_scalings_are_cut_too():
    first = dense("a", 3, init=[[1, 2, 3], [4, 5, 6]], mask={"weight": [[1, 0, 1], [0, 1, 1]]})
    spec = {"inputs": {"x": {"shape": [2], "mean": [7, 8], "std": 2}}}
    model = compiled(spec | {"nodes": [first, dense("out", 1)]})
    small = check_removal(model, gn.UnitMap(model.layers), [0])
    assert small.layers["a"].init == {"weight": [[2, 3], [5, 6]]}
    assert small.layers["a"].mask == {"weight": [[0, 1], [1, 1]]}
    small = check_removal(model, gn.UnitMap(model.layers, {"x": [0, 1]}), [0])
    assert small.spec.inputs["x"] == gn.Input(shape=[1], mean=[8], std=2)


def test_an_embedding_loses_units_or_features():
    nodes = node("embedding", vocabulary=5, units=4), node("flatten")
    x = np.arange(12).reshape(4, 3) % 5
    for features, shape in ((None, (3, 3)), ({"x": [0, 1, 1]}, (1, 4))):
        model = net([3], *nodes)
        small = check_removal(model, gn.UnitMap(model.layers, features), [1], x)
        assert small.layers.shapes["embedding"] == shape
