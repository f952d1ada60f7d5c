"""Predictions, probabilities and labels, and what inference keeps in memory."""

import gc
import tracemalloc
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphnet as gn
from graphnet.state import programs
from tests.model.support import NORM, blobs, build, classifier, line


def scores(width, loss, activation=None):
    """A model whose logits are its input."""
    node = {"name": "out", "op": "dense", "units": width, "init": np.eye(width).tolist()}
    node |= {"activation": activation} if activation else {}
    return build({"inputs": {"x": {"shape": [width]}}, "nodes": [node], "loss": {"op": loss}})


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 256, 257, 700])
def test_predictions_for_any_number_of_rows(rows, jit):
    model, x = build(classifier(), jit=jit), blobs(rows)[0]
    w = model.weights
    expected = np.tanh(x @ w["h.weight"] + w["h.bias"]) @ w["out.weight"] + w["out.bias"]
    assert model.predict(x).shape == model.predict_proba(x).shape == (rows, 3)
    assert_allclose(model.predict(x), expected, atol=1e-13)
    assert_array_equal(model.predict_label(x), expected.argmax(axis=1))


def test_batch_norm_predicts_for_one_row():
    model, x = build(classifier([NORM])), blobs()[0]
    assert_allclose(model.predict(x[:1]), model.predict(x)[:1])


@pytest.mark.parametrize("activation", [None, "softmax", "log_softmax"])
def test_probabilities_of_classes(activation):
    model = scores(2, "cross_entropy", activation)
    assert_allclose(model.predict_proba([[0, np.log(3)], [1000, 0]]), [[0.25, 0.75], [1, 0]])


@pytest.mark.parametrize("activation", [None, "sigmoid"])
@pytest.mark.parametrize("loss", ["binary_cross_entropy", "logistic"])
def test_a_binary_output_has_two_classes(loss, activation):
    model = scores(1, loss, activation)
    x = [[np.log(3)], [-1000], [0.2]]
    assert_allclose(model.predict_proba(x)[:2], [[0.25, 0.75], [1, 0]])
    assert model.predict_label(x).tolist() == [1, 0, 1]
    assert model.classes == [0, 1]
    assert model.evaluate(x, [1, 0, 0])["accuracy"] == pytest.approx(2 / 3)
    assert model.predict_proba(np.zeros((0, 1))).shape == (0, 2)


@pytest.mark.parametrize(("width", "loss"), [(2, "cross_entropy"), (1, "binary_cross_entropy")])
def test_nan_is_no_class(width, loss):
    model, x = scores(width, loss), np.array([[0] * width, [np.nan] * width])
    assert model.evaluate(x, [0, 0], metrics=["accuracy"])["accuracy"] == 0.5
    with pytest.raises(gn.DataError, match="row 1 has no class"):
        model.predict_label(x)


def test_several_binary_outputs_are_separate_questions():
    model, x = scores(2, "binary_cross_entropy"), [[1, -1], [1, 1]]
    assert model.predict_label(x).tolist() == [[1, 0], [1, 1]]
    assert model.evaluate(x, [[1, 0], [0, 1]])["accuracy"] == 0.75


def test_labels_come_back_as_they_were_given():
    model, (x, y) = build(classifier()), blobs()
    names = np.array(["pig", "cat", "dog"])[y]
    model.fit(x, names)
    assert model.classes == ["cat", "dog", "pig"]
    assert_array_equal(model.predict_label(x), np.array(model.classes)[model.predict(x).argmax(1)])
    assert (model.predict_label(x) == names).mean() == model.evaluate(x, names)["accuracy"] > 0.9
    margin = scores(1, "hinge")
    margin.step([[2], [-2]], [1, -1])
    assert margin.predict_label([[3], [-3]]).tolist() == [1, -1]


def test_a_model_of_numbers_has_no_classes():
    model = build(line())
    assert model.classes is None
    with pytest.raises(gn.SpecError, match="no classes"):
        model.predict_label([[1.0]])


def test_means_weigh_rows_and_not_chunks():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((300, 3)), rng.random(300)
    y = rng.integers(3, size=300)
    losses = np.log(np.exp(x).sum(axis=1)) - x[np.arange(300), y]
    right = x.argmax(axis=1) == y
    model = scores(3, "cross_entropy")
    assert model.evaluate(x, y, metrics=["accuracy"]) == pytest.approx(
        {"loss": losses.mean(), "accuracy": right.mean()}
    )
    assert model.evaluate(x, np.eye(3)[y]) == pytest.approx(model.evaluate(x, y))
    assert model.evaluate(x, y, weights, metrics=["accuracy"]) == pytest.approx(
        {"loss": (losses * weights).mean(), "accuracy": np.average(right, weights=weights)}
    )


def test_rmse_and_r2_far_from_zero():
    rng = np.random.default_rng(0)
    y = 1e9 + np.sort(rng.standard_normal((600, 2)), axis=0)
    x = y + 0.3 * rng.standard_normal((600, 2))
    mse = np.square(x - y).mean()
    expected = {"loss": mse, "rmse": mse**0.5, "r2": 1 - mse / y.var(axis=0).mean()}
    found = scores(2, "mse").evaluate(x, y)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-6)


def test_r2_of_a_constant_target():
    model = scores(1, "mse")
    assert model.evaluate([0.1] * 300, [0.1] * 300)["r2"] == 1
    with pytest.warns(match="r2, since the target does not vary"):
        assert "r2" not in model.evaluate([0.2] * 300, [0.1] * 300)


def test_an_autoencoder_is_judged_against_its_scaled_input():
    spec = line(weight=0.5) | {"loss": {"op": "mse", "target": "x"}}
    spec["inputs"]["x"]["divide"] = 10
    assert build(spec).evaluate([[20], [-20]]) == {"loss": 1, "rmse": 1, "r2": 0.75, "mae": 1}


def test_several_outputs_come_back_by_name():
    spec = classifier()
    spec["nodes"].append({"name": "size", "op": "dense", "units": 1, "inputs": ["h"]})
    spec["outputs"] = ["out", "size"]
    spec["loss"] = [{"op": "cross_entropy", "input": "out"}, {"op": "mse", "input": "size"}]
    model, (x, y) = build(spec), blobs()
    targets = {"out": y, "size": x[:, 0]}
    assert {name: v.shape for name, v in model.predict(x).items()} == {
        "out": (40, 3),
        "size": (40, 1),
    }
    assert model.predict_label(x).shape == (40,)
    assert list(model.evaluate(x, targets, metrics=["accuracy", "rmse", "r2"])) == [
        "loss",
        "out_accuracy",
        "size_rmse",
        "size_r2",
    ]
    assert len(model.fit(x, targets, validation=0.2, epochs=2).val_size_rmse) == 2


def test_curvature_is_the_same_in_any_order_and_across_chunks():
    x = np.random.default_rng(0).standard_normal((300, 1))
    for rows in (x, x[::-1]):
        assert build(line()).curvature(rows, rows)["out.weight"] == pytest.approx(2 * (x**2).mean())


def test_activations_of_any_node():
    model, x = build(classifier()), blobs()[0]
    before = model.activations(x, ["h"], before_activation=True)["h"]
    found = model.activations(x, ["x", "h"])
    assert_allclose(found["h"], np.tanh(before))
    assert_array_equal(found["x"], x)
    with pytest.raises(gn.SpecError, match="Did you mean 'out'"):
        model.activations(x, ["outs"])


@pytest.mark.parametrize("method", ["evaluate", "curvature"])
def test_memory_does_not_grow_with_the_data(method):
    spec = classifier()
    spec["nodes"][0]["units"] = 64
    call, (x, y) = getattr(build(spec), method), blobs(10_240)
    if method == "evaluate":  # Only the ranking metrics keep each row's scores.
        call = partial(call, metrics=["accuracy", "f1"])

    def peak(rows):
        tracemalloc.start()
        call(x[:rows], y[:rows])
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    call(x, y)
    assert peak(10_240) < 1.1 * peak(2048)


def test_only_the_latest_image_sizes_keep_their_memory_and_their_schedules(monkeypatch):
    monkeypatch.setattr(programs, "_MOST_EXACT_BYTES", 3 * 2**17)
    monkeypatch.setattr(programs, "_MOST_EXACT_BINDINGS", 6)
    nodes = [{"name": "mean", "op": "global_avg_pool"}]
    model = gn.compile({"inputs": {"x": {"shape": ["height", "width", 1]}}, "nodes": nodes})
    compiled, built = model._state.programs.prediction(("mean",)), {}
    for height in [128, 129, 130, 131, 128, 132, 133, 134, 135, 136]:  # about 2**17 bytes each
        x = np.full((1, height, 240, 1), height, np.float32)
        assert model.predict(x) == pytest.approx(height)
        data = model._state.preprocessor.inputs(x)
        executable = model._state.parameters.lock.read(compiled.executable, data, 1)
        built[height] = weakref.ref(executable), weakref.ref(executable.schedule)
    gc.collect()
    executables, schedules = ([n for n, refs in built.items() if refs[at]()] for at in (0, 1))
    assert executables == [133, 134, 135, 136]
    assert schedules == [128, 132, 133, 134, 135, 136]
