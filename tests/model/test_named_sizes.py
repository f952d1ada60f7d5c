"""Rows of different lengths, through a model's methods."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import graphnet as gn


def node(name, op, **options):
    return {"name": name, "op": op, **options}


def model_of(*nodes, shape=("time", 3), loss="mse", dtype="float64", jit=False, **keys):
    spec = {"inputs": {"x": {"shape": shape}}, "nodes": nodes, "loss": {"op": loss}, **keys}
    return gn.compile(spec, dtype=dtype, jit=jit)


def rows_of(lengths, *dims, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(length, *dims)) for length in lengths]


TAGGER = [
    node("near", "conv1d", filters=4, kernel=3, padding="same", activation="tanh"),
    node("far", "attention", heads=2),
    node("both", "gru", units=3, bidirectional=True, output="all"),
    node("tags", "dense", units=3),
]


@pytest.fixture(scope="module", params=[False, True], ids=["interpreter", "generated code"])
def tagger(request):
    return model_of(*TAGGER, loss="cross_entropy", jit=request.param)


@settings(derandomize=True, max_examples=6, deadline=None, database=None)
@given(st.lists(st.integers(1, 20), min_size=2, max_size=4))
def test_an_answer_and_a_gradient_do_not_depend_on_the_neighbours(tagger, lengths):
    x, y = rows_of(lengths, 3), [np.arange(length) % 3 for length in lengths]
    for row, answer in zip(x, tagger.predict(x), strict=True):
        np.testing.assert_allclose(answer, tagger.predict(row[None])[0], 1e-9, 1e-12)
    loss, gradients = tagger.gradients(x, y)
    alone = [tagger.gradients([row], [labels]) for row, labels in zip(x, y, strict=True)]
    assert loss == pytest.approx(np.average([each[0] for each in alone], weights=lengths))
    for name, gradient in gradients.items():
        expected = np.average([each[1][name] for each in alone], axis=0, weights=lengths)
        np.testing.assert_allclose(gradient, expected, 1e-8, 1e-12)


def test_metrics_count_each_real_position_once_however_the_rows_are_chunked():
    model = model_of(node("tags", "dense", units=3), loss="cross_entropy")
    lengths = [30] * 5 + [1, 2] * 1200
    x, y = rows_of(lengths, 3), [np.arange(length) % 3 for length in lengths]
    flat = model_of(node("tags", "dense", units=3), shape=[3], loss="cross_entropy")
    flat.set_weights(model)
    expected = np.concatenate(x), np.concatenate(y)
    assert model.evaluate(x, y) == pytest.approx(flat.evaluate(*expected))
    assert model.baseline(x, y) == pytest.approx(flat.baseline(*expected))
    curvatures = model.curvature(x, y), flat.curvature(*expected)
    np.testing.assert_allclose(*(each["tags.weight"] for each in curvatures))


@pytest.mark.parametrize("jit", [False, True])
def test_fit_learns_labels_for_each_position(jit):
    x = rows_of([3, 9, 1, 6] * 10, 3)
    y = [np.where(row[:, 0] > 0, "up", "down").tolist() for row in x]
    train = {"optimizer": {"name": "adam", "lr": 0.1}, "batch_size": 8}
    model = model_of(node("tags", "dense", units=2), loss="cross_entropy", jit=jit, train=train)
    history = model.fit(x, y, epochs=12, validation=0.2, progress=False)
    assert history.val_accuracy[-1] > 0.9
    labels = model.predict_label(x[:2])
    assert [len(row) for row in labels] == [3, 9] and set(labels[1]) == {"up", "down"}
    assert [row.shape for row in model.predict_proba(x[:2])] == [(3, 2), (9, 2)]


def test_an_array_a_list_and_a_stream_train_alike():
    x, y = np.stack(rows_of([5] * 8, 3)), np.arange(8.0)
    nodes = node("h", "lstm", units=2), node("y", "dense", units=1)
    by_array, by_list, by_stream = (model_of(*nodes) for _ in range(3))
    options = {"epochs": 1, "progress": False}
    by_array.fit(x, y, batch_size=4, shuffle=False, **options)
    by_list.fit(list(x), y, batch_size=4, shuffle=False, **options)
    by_stream.fit([(list(x[:4]), y[:4]), (x[4:], y[4:])], **options)
    np.testing.assert_allclose(by_list.predict(x), by_array.predict(x))
    np.testing.assert_allclose(by_stream.predict(x), by_array.predict(x))


def test_many_steps_in_one_native_call_equal_single_steps():
    rng = np.random.default_rng(0)
    x = [rng.normal(size=(length, 3)) for length in rng.integers(1, 9, 23)]
    y = rng.integers(2, size=23)
    nodes = [{"op": "gru", "units": 4, "output": "all"}, {"op": "dropout", "rate": 0.3}]
    nodes += [{"op": "global_avg_pool"}, {"op": "dense", "units": 2}]
    spec = {
        "inputs": {"x": {"shape": ["time", 3]}},
        "nodes": [{"name": node["op"], **node} for node in nodes],
        "loss": {"op": "cross_entropy"},
    }
    fitted, stepped = gn.compile(spec), gn.compile(spec)
    fitted.fit(x, y, epochs=3, batch_size=4, shuffle=False)
    for start in [*range(0, 23, 4)] * 3:
        stepped.step(x[start : start + 4], y[start : start + 4])
    for name, weight in stepped.weights.items():
        np.testing.assert_allclose(fitted.weights[name], weight, atol=1e-6)


def test_batch_norm_sees_only_real_positions():
    model, x = model_of(node("norm", "batch_norm", decay=0)), rows_of([7, 1, 2], 3)
    model.step(x, x)
    np.testing.assert_allclose(model.weights["norm.running_mean"], np.concatenate(x).mean(0))
    np.testing.assert_allclose(model.weights["norm.running_var"], np.concatenate(x).var(0, ddof=1))


def test_every_length_up_to_512_takes_five_compilations(monkeypatch):
    model, bindings = model_of(node("y", "dense", units=1)), []
    build = gn.state.programs.build_schedule
    monkeypatch.setattr(
        "graphnet.state.programs.build_schedule", lambda *a: bindings.append(a[3]) or build(*a)
    )
    for length in range(1, 513):
        assert model.predict(np.ones((1, length, 3))).shape == (1, length, 1)
    assert len(bindings) == 5


def test_images_of_any_size_that_the_graph_can_take():
    model = model_of(
        node("down", "max_pool"),
        node("up", "resize", scale=2),
        node("sum", "add", inputs=["x", "up"]),
        shape=["height", "width", 1],
    )
    assert model.predict(np.ones((2, 4, 6, 1))).shape == (2, 4, 6, 1)
    assert [x.shape for x in model.predict(rows_of([2, 8], 4, 1))] == [(2, 4, 1), (8, 4, 1)]
    assert model.evaluate(np.ones((2, 2, 8)), np.zeros((2, 2, 8, 1)), metrics=["rmse"])["rmse"] == 2
    with pytest.raises(gn.DataError, match=r"row 0 has .*height = 5.*but node 'sum' needs"):
        model.predict(np.ones((1, 5, 6, 1)))


def test_the_other_methods_take_lists(tagger, tmp_path):
    x, y = rows_of([2, 5], 3), [[0, 1], [2, 2, 1, 0, 0]]
    assert [row.shape for row in tagger.activations(x, "both")["both"]] == [(2, 6), (5, 6)]
    assert [row.shape for row in tagger.trace(x, y)["near"].gradient] == [(2, 4), (5, 4)]
    assert [row.shape for row in tagger.input_gradients(x)] == [(2, 3), (5, 3)]
    assert [row.shape for row in tagger.input_gradients(x, 1)] == [(2, 3), (5, 3)]
    assert tagger.diagnose(x, y) == [] and tagger.costs.flops > 0 and tagger.schedule.reverse
    tagger.save(tmp_path / "model.safetensors")
    loaded = gn.load(tmp_path / "model.safetensors", jit=False)
    np.testing.assert_allclose(loaded.predict(x)[1], tagger.predict(x)[1], 1e-9)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1], []], [[0], []], "input 'x', row 1, is empty"),
        ([[1], [1] * 9], [[0], [0] * 9], "row 1 has time = 9, but node 'placed' needs"),
        ([[1], [2, 7]], [[0], [0, 0]], "row 1, position 1: 7 is not an index from 0 to 4"),
        (
            [[1], [2, 3]],
            [[0], [0]],
            "target 'placed', row 1, has 1 positions, but the model gives 2",
        ),
        ([[1], [2, 3]], np.zeros((2, 2)), "must be a list with an array for each row"),
        ([[1], [2, 3]], [[0], [0, 5]], "row 1, position 1: 5 is not a class"),
    ],
)
def test_bad_rows_are_named(x, y, message):
    words = node("words", "embedding", vocabulary=5, units=2)
    placed = node("placed", "position_embedding", max_length=8)
    with pytest.raises(gn.DataError, match=message):
        model_of(words, placed, shape=["time"], loss="cross_entropy").step(x, y)


def test_inputs_must_agree_on_a_size():
    inputs = {"a": {"shape": ["time"]}, "b": {"shape": ["time"]}}
    model = gn.compile({"inputs": inputs, "nodes": [node("sum", "add", inputs=["a", "b"])]})
    with pytest.raises(gn.DataError, match="row 1 has time = 1 in input 'a', but 2 in input 'b'"):
        model.predict({"a": [[1], [1]], "b": [[1], [1, 2]]})


def test_an_op_that_needs_the_number_is_refused():
    with pytest.raises(gn.SpecError, match=r"node 'y'.*named size 'time'"):
        model_of(node("y", "dense", units=1), shape=["time"])


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("index", [10, -1, 2.5, np.nan])
def test_a_computed_index_out_of_range_is_an_error_that_changes_nothing(index, jit):
    nodes = node("shifted", "scale", factor=1), node("table", "embedding", vocabulary=10, units=1)
    model, x = model_of(*nodes, shape=[], jit=jit), np.array([3, index])
    before = dict(model.weights)
    for call in (lambda: model.predict(x), lambda: model.step(x, np.zeros(2))):
        with pytest.raises(gn.DataError, match=r"node 'table' got an index .* from 0 to 9"):
            call()
    np.testing.assert_equal(dict(model.weights), before)
    assert model.predict(x[:1]) == before["table.weight"][3]


def test_a_large_mean_is_subtracted_before_the_input_is_rounded():
    inputs = {"x": {"shape": [1], "mean": 1.7e9, "std": 2}}
    model = gn.compile({"inputs": inputs, "nodes": [node("y", "identity")]})
    assert model.predict(1.7e9 + np.arange(4.0)[:, None]).ravel().tolist() == [0, 0.5, 1, 1.5]


def test_integer_inputs_are_exact():
    inputs = {"x": {"shape": [], "dtype": "int64"}}
    model = gn.compile({"inputs": inputs, "nodes": [node("y", "add", inputs=["x", "x"])]})
    assert model.predict(np.array([2**53 + 1])).tolist() == [2**54 + 2]
    with pytest.raises(gn.DataError, match=r"row 0: 1\.5 is not a whole number"):
        model.predict(np.array([1.5]))


@pytest.mark.parametrize(
    "measure",
    [
        lambda model, x: model.input_gradients(x),
        lambda model, x: model.input_moments(x),
        lambda model, x: model.curvature(x, x),
        lambda model, x: model.curvature(x, x, sampled=True),
    ],
)
def test_what_measures_a_model_also_refuses_an_index_out_of_range(measure):
    nodes = node("shifted", "scale", factor=1), node("table", "embedding", vocabulary=10, units=2)
    model = model_of(*nodes, node("y", "dense", units=1), shape=[])
    measure(model, np.array([3.0, 9.0]))
    with pytest.raises(gn.DataError, match="node 'table' got an index"):
        measure(model, np.array([3.0, 10.0]))


def test_accumulated_batches_count_by_their_positions():
    x, y = rows_of([1, 2, 9, 7], 3), rows_of([1, 2, 9, 7], 1, seed=1)
    small, large = (
        model_of(node("y", "dense", units=1), train={"optimizer": {"name": "sgd"}, "accumulate": n})
        for n in (2, 1)
    )
    small.step(x[:2], y[:2])
    small.step(x[2:], y[2:])
    large.step(x, y)
    np.testing.assert_allclose(small.weights["y.weight"], large.weights["y.weight"], 1e-12)


def test_curvature_covers_a_named_axis_that_is_not_the_first():
    nodes = node("h", "dense", units=2), node("y", "transpose", axes=[1, 0])
    x, y = np.stack(rows_of([5, 5], 3)), np.zeros((2, 2, 5))
    named, fixed = (model_of(*nodes, shape=(n, 3)).curvature(x, y) for n in ("time", 5))
    np.testing.assert_allclose(named["h.weight"], fixed["h.weight"], 1e-12)
