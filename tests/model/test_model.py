import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphnet as gn
from tests.model.support import DROP, NORM, bits, blobs, build, classifier, line, reloaded, slope


def test_step_returns_the_loss_before_the_update():
    model = build(line(lr=0.1, weight=1.0))
    assert model.step([[2.0]], [6.0]) == 16
    assert slope(model) == pytest.approx(1 + 0.1 * 16)


def test_gradients_are_those_of_the_next_step_and_change_nothing():
    model = build(classifier([NORM, DROP], optimizer={"name": "sgd", "lr": 0.5}))
    x, y = blobs(9)
    model.step(x, y)
    before = model.weights
    loss, gradients = model.gradients(x, y)
    assert bits(model) == {name: values.tobytes() for name, values in before.items()}
    assert "norm.running_mean" not in gradients
    assert model.step(x, y) == pytest.approx(loss, rel=1e-14)
    for name, gradient in gradients.items():
        assert_allclose(model.weights[name], before[name] - 0.5 * gradient, atol=1e-14)


def test_gradients_are_not_clipped():
    model = build({**line(weight=1.0), "passes": [{"pass": "clip", "max_norm": 1}]})
    assert model.gradients([[2.0]], [6.0])[1]["out.weight"] == -16


def test_trace_gives_each_value_and_gradient():
    trace = build(line(weight=3.0)).trace([[1.0], [2.0]], [0.0, 0.0])
    assert list(trace) == ["x", "out"]
    assert_array_equal(trace["out"].value, [[3], [6]])
    assert_array_equal(trace["out"].gradient, [[3], [6]])
    assert_array_equal(trace["x"].gradient, [[9], [18]])


def test_trace_shows_the_dropout_of_the_next_step():
    model = build(classifier([DROP]))
    x, y = blobs(8)
    first = model.trace(x, y)["drop"].value == 0
    assert_array_equal(model.trace(x, y)["drop"].value == 0, first)
    model.step(x, y)
    assert (first != (model.trace(x, y)["drop"].value == 0)).any()


@pytest.mark.parametrize("jit", [False, True])
def test_returned_arrays_are_the_callers(jit):
    model = build(classifier(), jit=jit)
    x, y = blobs(8)
    returned = [model.predict(x), model.weights["h.bias"], model.gradients(x, y)[1]["h.bias"]]
    kept = [array.copy() for array in returned]
    model.step(x, y)
    model.predict(-x)
    model.gradients(-x, y)
    for array, original in zip(returned, kept, strict=True):
        assert_array_equal(array, original)


def test_weights_are_read_only():
    weights = build(line()).weights
    with pytest.raises(TypeError, match="set_weights"):
        weights["out.weight"] = [[1]]
    assert copy.deepcopy(weights) == {"out.weight": 0}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"out.wieght": np.zeros((6, 3))}, "Did you mean 'out.weight'"),
        ({"out.weight": np.zeros((3, 6))}, r"shape \[6, 3\], not \[3, 6\]"),
        ({"out.bias": 0}, r"shape \[3\], not \[\]"),
        ({"out.bias": [0, np.nan, 0]}, "NaN"),
        ({"out.bias": ["a", "b", "c"]}, "needs numbers"),
        ({"out.bias": [1j, 0, 0]}, "needs numbers"),
        ({"out.bias": [1e300, 0, 0]}, "needs numbers of float32"),
    ],
)
def test_set_weights_changes_all_or_nothing(bad, message):
    model = build(classifier(), dtype="float32")
    before = bits(model)
    with pytest.raises(gn.DataError, match=message):
        model.set_weights({"h.bias": np.ones(6), **bad})
    assert bits(model) == before


def test_set_weights_takes_another_models_by_name():
    source, target = build(classifier([NORM], seed=1)), build(classifier(seed=2))
    target.set_weights(source)
    assert bits(target) == {name: bits(source)[name] for name in target.weights}
    with pytest.raises(gn.DataError, match=r"'out.weight' has shape"):
        build(line()).set_weights(source)


@pytest.mark.parametrize("name", ["sgd", "momentum", "nesterov", "adam", "nadam", "adadelta"])
def test_a_pruned_weight_stays_zero(name, tmp_path):
    model = build(classifier(optimizer={"name": name, "lr": 0.1, "weight_decay": 0.1}))
    x, y = blobs()
    model.step(x, y)
    mask = np.arange(24).reshape(4, 6) % 2 == 0
    model.set_masks({"h.weight": mask})
    model.step(x, y)
    model = reloaded(model, tmp_path)
    model.set_weights({"h.weight": np.ones((4, 6))})
    model.fit(x, y, epochs=1)
    assert_array_equal(model.weights["h.weight"] != 0, mask)
    assert_array_equal(model.masks["h.weight"], mask)


def test_a_fixed_mask_stays_in_force():
    spec = classifier()
    spec["nodes"][0]["mask"] = np.tri(4, 6).tolist()
    model = build(spec)
    model.set_masks({"h.weight": 1 - np.eye(4, 6)})
    assert_array_equal(model.masks["h.weight"], np.tri(4, 6, -1))
    with pytest.raises(gn.DataError, match="only 0 and 1"):
        model.set_masks({"h.weight": np.full((4, 6), 0.5)})
    assert model.prunable == ["h.weight", "out.weight"]


@pytest.mark.parametrize(
    "twin_of", [gn.Model.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_twin_is_independent_and_trains_alike(twin_of):
    model = build(classifier([NORM, DROP]))
    x, y = blobs()
    model.fit(x, y, steps=7)
    twin, before = twin_of(model), bits(model)
    twin.fit(x, y, epochs=2)
    assert bits(model) == before
    model.fit(x, y, epochs=2)
    assert bits(model) == bits(twin)
    assert twin.backend == model.backend


def test_a_copy_with_other_settings_starts_a_new_run():
    model = build(classifier(epochs=2))
    x, y = blobs()
    model.fit(x, y, epochs=1)
    assert len(model.copy(epochs=3).fit(x, y).loss) == 3
    assert model.copy(steps=15).fit(x, y).stopped_by == "steps"
    assert model.spec.train.epochs == 2
    with pytest.raises(gn.SpecError, match="Did you mean 'epochs'"):
        model.copy(epoch=3)


def test_a_copy_with_another_optimizer_has_fresh_state():
    model = build(line(optimizer={"name": "adam", "lr": 0.1}))
    model.step([[1.0]], [5.0])
    twin = model.copy(optimizer={"name": "momentum", "lr": 0.5})
    twin.step([[1.0]], [slope(twin) + 1])
    assert slope(twin) == pytest.approx(slope(model) + 1)


def test_rebuild_keeps_arrays_of_the_same_name_and_shape():
    model = build(classifier())
    model.set_masks({"h.weight": np.tri(4, 6)})
    layers = model.layers
    layers.update("out", units=2)
    other = model.rebuild(layers, {"out.bias": [1, 2]})
    assert bits(other)["h.weight"] == bits(model)["h.weight"]
    assert_array_equal(other.masks["h.weight"], np.tri(4, 6))
    assert other.weights["out.bias"].tolist() == [1, 2]
    assert model.layers.shapes["out"] == (3,)


@pytest.mark.parametrize("jit", [False, True])
def test_dropping_a_model_frees_it_at_once(jit):
    gc.disable()
    try:
        model = build(classifier([NORM]), jit=jit)
        x, y = blobs()
        model.fit(x, y, epochs=1, validation=0.2)
        executable = model._state.programs.prediction(("out",)).executable(model.input_data(x), 1)
        parts = [
            weakref.ref(part) for part in (model, model._state, model._state.parameters, executable)
        ]
        del model, executable
        assert [part() for part in parts] == [None] * 4
    finally:
        gc.enable()


def test_threads_can_share_a_model():
    model = build(classifier(), jit=True)
    batches = [blobs(8, seed)[0] for seed in range(8)] * 50
    expected = [model.predict(x) for x in batches]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(model.predict, batches)), expected)


def test_a_model_shows_its_graph_spec_and_schedule():
    model = build(classifier(passes=[{"pass": "dropout", "rate": 0.1}]))
    assert [node.op for node in model.spec.nodes] == ["dense", "dropout", "dense"]
    assert len(model.graph) == 4
    assert model.schedule.forward and model.schedule.reverse and model.schedule.update
    assert repr(model) == "<Model 'small': 51 parameters, 0 steps>"
    assert gn.render(model) == gn.render(model.spec)


def test_a_spec_with_no_loss_only_predicts():
    model = build({key: value for key, value in line(weight=2.0).items() if key != "loss"})
    assert model.predict([[3]]) == 6
    assert not model.schedule.reverse
    for method in (model.fit, model.step, model.evaluate, model.gradients, model.curvature):
        with pytest.raises(gn.SpecError, match="no loss"):
            method([[1.0]], [1.0])
