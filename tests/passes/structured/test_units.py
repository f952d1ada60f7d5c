"""The `unit` level: which units go, and how the layers after them make up for it."""

import tracemalloc

import numpy as np
import pytest

import graphnet as gn
from graphnet.transforms import kronecker
from graphnet_passes.obd.structured import least_squares
from tests.passes.nets import IMAGE, RESIDUAL, build, dense, node, rows, scrambled
from tests.schedule.random_graphs import random_data, random_spec


def cut(model, x, remove, **options):
    y = model.predict(x) + 1
    return model.apply("obd", x, y, level="unit", remove=remove, retrain_epochs=0, **options)


def assert_predicts_alike(small, model, x):
    """But for the ridge that steadies the refit."""
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=2e-3)


def with_twin(model, layer):
    """The last unit of the layer becomes a copy of its first."""
    arrays = {name: w for name, w in model.weights.items() if name.startswith(f"{layer}.")}
    for values in arrays.values():
        values[..., -1] = values[..., 0]
    model.set_weights(arrays)
    return model


def test_half_the_units_leave_the_model_and_its_file(tmp_path):
    model = build([dense("h", units=100, activation="tanh"), dense("y", units=10)], shape=[100])
    x, before = rows(50, 100), model.weights
    small = cut(model, x, 0.5)
    assert (model.costs.parameters, small.costs.parameters) == (11_110, 5_560)
    assert all(np.array_equal(before[name], w) for name, w in model.weights.items())
    for each, name in ((model, "large"), (small, "small")):
        each.save(tmp_path / name, optimizer=False)
    assert (tmp_path / "small").stat().st_size < 0.55 * (tmp_path / "large").stat().st_size
    loaded = gn.load(tmp_path / "small", jit=False)
    assert (loaded.layers["h"].options, loaded.masks) == ({"units": 50}, {})
    np.testing.assert_array_equal(loaded.predict(x), small.predict(x))


@pytest.mark.parametrize(
    ("last", "offset", "gain"),
    [
        ([dense("y", units=1)], "y.bias", 1),
        ([dense("y", units=1, bias=False), node("n", "batch_norm")], "n.running_mean", -1),
    ],
)
def test_a_constant_unit_goes_into_the_next_bias(last, offset, gain):
    model = build([dense("h", units=2, activation="sigmoid"), *last], shape=[1])
    model.set_weights({"h.weight": [[0, 1]], "h.bias": [0, 0], "y.weight": [[2], [0.1]]})
    small = cut(model, rows(20, 1), 0.5, criterion="obd")
    assert small.weights[offset] == model.weights[offset] + gain
    assert small.weights["y.weight"].tolist() == [[0.1]]
    np.testing.assert_allclose(small.predict(rows(9, 1)), model.predict(rows(9, 1)), rtol=1e-14)


def test_a_channel_leaves_every_position_behind_a_flatten():
    nodes = [node("c", "conv1d", filters=2, kernel=1), node("f", "flatten"), dense("y", units=2)]
    model = build(nodes, shape=[3, 1])
    weight = np.arange(12.0).reshape(6, 2)
    model.set_weights({"c.weight": [[[0, 1]]], "y.weight": weight})
    small = cut(model, rows(20, 3, 1), 0.9)
    assert small.weights["y.weight"].tolist() == weight[[1, 3, 5]].tolist()


def test_each_layer_keeps_a_unit_and_a_path():
    model = build([dense("a", units=2), dense("b", units=2), dense("y", units=1)], shape=[2])
    model = scrambled(model)
    model.set_weights({"b.weight": model.weights["b.weight"] * 1e-3})
    x = rows(30, 2)
    for asked in (0.5, 0.9):
        small = cut(model, x, asked)
        assert [small.layers.shapes[name] for name in "aby"] == [(1,)] * 3
        assert small.predict(x).std() > 0
        assert (small.report.summary["asked"], small.report.summary["reached"]) == (asked, 0.5)


READERS = {
    "dense": [dense("y")],
    "without bias": [dense("y", bias=False)],
    "flattened": [node("p", "max_pool"), node("f", "flatten"), dense("y")],
    "convolution": [node("y", "conv2d", filters=3, kernel=3, stride=2, padding="same")],
    "before a norm": [
        node("c", "conv2d", filters=3, kernel=2, dilation=2, bias=False),
        node("y", "batch_norm"),
    ],
    "two that share": [
        node("t", "tanh"),
        dense("one", "h"),
        dense("two", "t", share="one"),
        node("y", "add", "one", "two"),
    ],
}


@pytest.mark.parametrize("readers", READERS.values(), ids=READERS)
def test_a_unit_stands_in_for_its_twin(readers):
    model = build([dense("h", activation="tanh"), *readers], shape=IMAGE)
    model = with_twin(scrambled(model), "h")
    small = cut(model, rows(2000, *IMAGE), 0.25)
    assert small.layers.shapes["h"][-1] == 3
    assert_predicts_alike(small, model, rows(5, *IMAGE, seed=1))


def test_only_one_of_two_twins_is_cheap():
    model = build([dense("h", units=3, activation="tanh"), dense("y", units=1)])
    model = with_twin(scrambled(model), "h")
    model.set_weights({"y.weight": [[1], [0.1], [1]]})
    small = cut(model, rows(500, 4), 0.7)
    np.testing.assert_array_equal(small.weights["h.weight"], model.weights["h.weight"][:, :1])


def test_each_group_of_a_convolution_is_refitted():
    grouped = node("y", "conv2d", filters=4, kernel=2, groups=2)
    model = scrambled(build([dense("h", activation="tanh"), grouped], shape=IMAGE))
    model.set_weights({n: model.weights[n][..., [0, 0, 2, 2]] for n in ("h.weight", "h.bias")})
    x = rows(500, *IMAGE)
    assert_predicts_alike(cut(model, x, 0.5), model, x)


def test_the_refit_is_least_squares_within_the_masks():
    model = scrambled(build([dense("h", units=5, activation="tanh"), dense("y", units=3)]))
    mask = ~np.eye(5, 3, dtype=bool)
    model.set_masks({"y.weight": mask})
    x = rows(4000, 4)
    small = cut(model, x, 0.4)
    kept = np.isin(model.weights["h.bias"], small.weights["h.bias"])
    np.testing.assert_array_equal(small.masks["y.weight"], mask[kept])
    hidden = small.activations(x, "h")["h"]
    for output, present in enumerate(mask[kept].T):
        inputs = np.column_stack([hidden[:, present], np.ones(len(x))])
        best = inputs @ np.linalg.lstsq(inputs, model.predict(x)[:, output])[0]
        np.testing.assert_allclose(small.predict(x)[:, output], best, atol=1e-3)


def test_a_weight_that_also_serves_another_end_is_not_refitted():
    decoder = dense("y", share={"weight": "h.weight", "transpose": True})
    model = scrambled(build([dense("h", units=3, activation="tanh"), decoder]))
    x = rows(200, 4)
    small = cut(model, x, 0.3)
    assert np.isin(small.weights["h.weight"], model.weights["h.weight"]).all()
    np.testing.assert_allclose(small.predict(x).mean(0), model.predict(x).mean(0))


@pytest.mark.parametrize("seed", range(5))
def test_unread_units_of_a_random_graph_go_first_and_change_nothing(seed):
    spec = random_spec(seed, nodes=4)
    spec["nodes"].insert(-1, dense("last", units=5, activation="tanh"))
    model, (x, y) = gn.compile(spec, jit=False, dtype="float64"), random_data(spec, 40)
    model.set_weights({"out.weight": model.weights["out.weight"] * [[1], [0], [1], [1], [1]]})
    most = model.costs.parameters - 1
    small = model.apply("obd", x, y, level="unit", max_params=most, retrain_epochs=0)
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=1e-9)
    assert np.isfinite(small.step(x, y))


def test_a_residual_net_is_cut_in_rounds_and_reports_its_first_numbers():
    model, x = scrambled(build(RESIDUAL, train={"freeze": ["stem"]})), rows(60, 4)
    small = model.apply("obd", x, x, level="unit", remove=0.5, rounds=3, retrain_epochs=3)
    kept = small.report.summary["survivors"]
    assert kept["stem"] == kept["outer"]
    assert len(kept["stem"]) + len(kept["inner"]) == 4
    stem = model.weights["stem.weight"][:, kept["stem"]]
    np.testing.assert_array_equal(small.weights["stem.weight"], stem)


def test_the_report_says_what_held_units():
    nodes = [dense("a"), node("norm", "layer_norm"), dense("b"), dense("c", frozen=True)]
    small = cut(build([*nodes, dense("d"), dense("y")]), rows(20, 4), 0.5)
    assert small.report.summary["blocked"] == {
        "a": "node 'norm' (layer_norm) mixes them or fixes their number",
        "b": "'c.weight' is frozen",
        "c": "'c.weight' is frozen",
    }
    assert [small.layers.shapes[name][0] for name in "abcdy"] == [4, 4, 4, 2, 4]


def test_nodes_narrows_the_cut():
    small = cut(build(RESIDUAL), rows(20, 4), 0.5, nodes=["stem", "inner"])
    assert [small.layers.shapes[name][0] for name in ("stem", "inner", "outer")] == [4, 2, 4]
    assert "tied to 'outer'" in small.report.summary["blocked"]["stem"]


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ([dense("y")], {}, "no hidden layer"),
        ([dense("h"), dense("y")], {"nodes": ["y"]}, "names no hidden layer"),
        ([dense("h", activation="softmax"), dense("y")], {}, r"'h': node 'h' \(dense, softmax\)"),
    ],
)
def test_with_no_unit_to_remove_the_error_says_why(nodes, options, message):
    with pytest.raises(gn.SpecError, match=message):
        cut(build(nodes), rows(9, 4), 0.5, **options)


def test_a_unit_is_weighed_against_what_it_saves_of_the_budget():
    wide, narrow = dense("wide", "x", units=2), dense("narrow", "part", units=2)
    nodes = [
        wide,
        node("part", "slice", "x", stop=2),
        narrow,
        node("all", "concat", "wide", "narrow"),
    ]
    model, x = build([*nodes, dense("y", units=1)], shape=[40]), rows(500, 40)
    weights = {"wide.weight": np.eye(40, 2, -2), "narrow.weight": np.eye(2)}
    model.set_weights(weights | {"y.weight": [[9], [2], [9], [1]]})
    for goal, left in (
        ({"remove": 0.25}, [2, 1]),
        ({"max_flops": model.costs.flops - 1}, [1, 2]),
        ({"max_params": model.costs.parameters - 1}, [1, 2]),
    ):
        small = model.apply("obd", x, x[:, 0], level="unit", retrain_epochs=0, **goal)
        assert [small.layers.shapes[name][0] for name in ("wide", "narrow")] == left


def test_a_wide_layer_is_refitted_in_blocks_from_data_in_pieces(monkeypatch):
    monkeypatch.setattr(kronecker, "MOST_TERMS", 12)
    nodes = [dense("h", activation="tanh"), node("f", "flatten"), dense("y")]
    model = with_twin(scrambled(build(nodes, shape=IMAGE)), "h")
    x = rows(8000, *IMAGE)
    assert_predicts_alike(cut(model, x, 0.25), model, x)


def test_the_refit_takes_no_more_memory_for_more_rows():
    model, peaks = build([dense("h", units=50), dense("y")]), []
    units = gn.UnitMap(model.layers)
    for count in (2000, 2000, 16000):  # The first also compiles.
        data = model.dataset(rows(count, 4), rows(count, 4))
        tracemalloc.start()
        least_squares.measure(model, units, units.readers, data)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize("criterion", ["magnitude", "random"])
def test_other_criteria_are_summed_and_still_refitted(criterion):
    model = scrambled(build([dense("h", units=5), dense("y")], shape=[2]))
    scale = np.array([1, 1, 0.01, 1, 1])
    weights = model.weights
    model.set_weights({"h.weight": weights["h.weight"] * scale})
    model.set_weights({"y.weight": weights["y.weight"] * scale[:, None]})
    x = rows(2000, 2)
    small = cut(model, x, 0.2, criterion=criterion)
    assert_predicts_alike(small, model, x)
    assert criterion == "random" or small.report.summary["survivors"] == {"h": [0, 1, 3, 4]}


def test_the_refit_weighs_rows_as_the_loss_does():
    nodes, x = [dense("h", units=5, activation="tanh"), dense("y", units=1)], rows(4000, 4)
    obd = {"pass": "obd", "level": "unit", "remove": 0.4, "retrain_epochs": 0, "criterion": "obd"}
    train = {"optimizer": {"name": "sgd", "lr": 0}, "steps": 1}
    model = scrambled(build(nodes, obd, train=train))
    y, weights = model.predict(x), np.select([x[:, 0] > 2, x[:, 0] > 0], [9.0, 1.0])
    model.fit(x, y, row_weights=weights)
    inputs = np.column_stack([model.activations(x, "h")["h"], np.ones(len(x))])
    roots = np.sqrt(weights)[:, None]
    assert inputs.shape[1] == 4
    best = inputs @ np.linalg.lstsq(inputs * roots, y * roots)[0]
    np.testing.assert_allclose(model.predict(x), best, atol=1e-3)


def test_a_large_masked_refit_iterates_to_what_exact_solving_gives(monkeypatch):
    model = scrambled(build([dense("h", units=60, activation="relu"), dense("y", units=40)]))
    model.set_masks({"y.weight": rows(60, 40) > -0.8})
    x = rows(2000, 4)

    def error():
        return np.square(cut(model, x, 0.3).predict(x) - model.predict(x)).mean()

    exact = error()
    monkeypatch.setattr(least_squares, "_DIRECT_WORK", 0)
    monkeypatch.setattr(least_squares, "_USUAL_ITERATIONS", 0)
    assert exact != error() == pytest.approx(exact, rel=0.05)
