"""Accumulation, rates by node, class weights, penalties and the metric that stopping watches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphnet as gn
from graphnet.plugin import registered
from tests.model.support import DROP, bits, blobs, build, classifier, line, reloaded, slope

CLIP = {"pass": "clip", "max_norm": 0.3}


def assert_same_weights(model, other):
    for name, values in model.weights.items():
        assert_allclose(values, other.weights[name], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("jit", [False, True])
def test_accumulated_batches_train_as_one_large_batch(jit):
    train = {
        "optimizer": {"name": "adam", "lr": 0.02, "weight_decay": 0.1, "l2": 0.01},
        "schedule": {"name": "cosine", "warmup": 1},
        "epochs": 3,
    }
    small = build(classifier(passes=[CLIP], batch_size=4, accumulate=3, **train), jit=jit)
    large = build(classifier(passes=[CLIP], batch_size=12, **train))
    data = blobs(30)  # The last update of an epoch has one batch and a half.
    assert small.fit(*data).loss == pytest.approx(large.fit(*data).loss)
    assert small.train_state.step == large.train_state.step == 9
    assert_same_weights(small, large)


def test_step_updates_once_in_so_many_calls_and_a_save_keeps_the_sums(tmp_path):
    model, whole, (x, y) = build(classifier(accumulate=2)), build(classifier()), blobs(10)
    model.step(x[:3], y[:3])
    assert bits(model) == bits(whole)
    fresh, model = model.copy(steps=5), reloaded(model, tmp_path)
    for _ in range(2):
        fresh.step(x, y)
    model.step(x[3:], y[3:])
    whole.step(x, y)
    assert_same_weights(model, whole)
    assert_same_weights(fresh, whole)


def test_steps_count_updates_and_each_batch_has_its_own_noise():
    model, (x, y) = build(classifier([DROP], accumulate=2, batch_size=4)), blobs()
    model.fit(x, y, steps=3)
    assert (model.train_state.step, model.train_state.row) == (3, 24)
    assert model.step(x, y) != model.step(x, y)


@pytest.mark.parametrize("name", registered(gn.Optimizer))
def test_lr_scale_is_that_nodes_learning_rate(name):
    def trained(lr, scale):
        spec = line(weight=1.0, optimizer={"name": name, "lr": lr, "weight_decay": 0.1})
        spec["nodes"][0]["lr_scale"] = scale
        model = build(spec)
        model.fit([1.0, 2.0], [3.0, 5.0], epochs=3)
        return slope(model)

    assert trained(0.04, 0.25) == pytest.approx(trained(0.01, 1)) != trained(0.04, 1)


def test_a_blocks_lr_scale_multiplies_those_of_its_nodes():
    spec = classifier([{"name": "b", "block": "layer", "lr_scale": 0.5}])
    inner = {"name": "d", "op": "dense", "units": 2, "lr_scale": 0.2}
    graph = build(spec | {"blocks": {"layer": {"nodes": [inner]}}}).layers
    assert [node.lr_scale for node in graph.nodes] == [1, 0.1, 1]


def test_an_op_says_which_arrays_are_decayed():
    spec = classifier([{"name": "p", "op": "prelu"}])
    spec["train"]["optimizer"] = {"name": "sgd", "lr": 0.1, "weight_decay": 1, "l1": 1}
    model = build(spec)
    model.step(np.zeros((2, 4)), [0, 1])
    assert model.weights["p.slope"].tolist() == [0.25] * 6


@pytest.mark.parametrize(
    ("loss", "units", "y", "expected"),
    [
        ("cross_entropy", 3, [0, 0, 0, 2], [5 / 6, 1, 5 / 4]),
        ("binary_cross_entropy", 1, ["a", "a", "a", "b"], [5 / 6, 5 / 4]),
    ],
)
def test_balanced_class_weights_come_from_the_weighted_rows(loss, units, y, expected, tmp_path):
    spec = classifier() | {"loss": {"op": loss, "class_weight": "balanced"}}
    spec["nodes"][-1]["units"] = units
    model, x, weights = build(spec), np.eye(4), [1, 1, 1, 2]
    with pytest.raises(gn.DataError, match="needs all the labels"):
        model.step(x, y)
    model.fit(x, y, row_weights=weights)
    assert reloaded(model, tmp_path).spec.loss.options["class_weight"] == pytest.approx(expected)
    stated = build(spec | {"loss": {"op": loss, "class_weight": expected}})
    stated.fit(x, y, row_weights=weights)
    assert_same_weights(model, stated)


def with_penalty(weight=3.0, **keys):
    spec = line(weight=2.0)
    spec["nodes"].append({"name": "size", "op": "mul", "inputs": ["out", "out"]})
    return spec | {
        "loss": [{"op": "penalty", "input": "size", "weight": weight, **keys}, {"op": "mse"}]
    }


def test_a_penalty_is_the_mean_of_its_node_and_needs_no_target():
    model, x = build(with_penalty() | {"outputs": ["out"]}), np.array([1.0, 3.0])
    assert model.evaluate(x, 2 * x) == {"loss": 60, "rmse": 0, "r2": 1, "mae": 0}
    assert model.gradients(x, 2 * x)[1]["out.weight"] == pytest.approx(60)
    assert model.curvature(x, 2 * x)["out.weight"] == pytest.approx(10)
    assert model.predict(x).ravel().tolist() == [2, 6]
    with pytest.raises(gn.SpecError, match="has no target"):
        build(with_penalty(target="y") | {"outputs": ["out"]})


def test_a_penalised_node_is_no_output():
    spec = with_penalty()
    spec["nodes"].append({"name": "last", "op": "identity", "inputs": ["out"]})
    assert build(spec).layers.outputs == ["last"]


@pytest.mark.parametrize("monitor", ["auc", "val_f1"])
def test_early_stopping_keeps_the_best_of_its_monitor(monitor):
    spec = classifier(epochs=12, early_stopping={"monitor": monitor, "patience": 3})
    spec["train"]["optimizer"]["lr"] = 0.3
    rng, name = np.random.default_rng(0), monitor.removeprefix("val_")
    (x, y), held_out = blobs(), (blobs(60)[0] + 2 * rng.normal(size=(60, 4)), blobs(60)[1])
    model = build(spec)
    history = model.fit(x, y, validation=held_out)
    watched = history.series[f"val_{name}"]
    assert np.argmax(watched) != np.argmin(history.val_loss)
    assert model.evaluate(*held_out)[name] == max(watched)
    assert len(watched) == min(np.argmax(watched) + 4, 12)


@pytest.mark.parametrize(
    ("monitor", "labels", "message"),
    [("aucc", [0, 1, 2], "Did you mean 'auc'"), ("auc", [0, 1, 1], "no row has the class 2")],
)
def test_a_monitor_that_cannot_be_measured_is_refused_before_training(monitor, labels, message):
    model = build(classifier(early_stopping={"monitor": monitor}))
    with pytest.raises(gn.GraphnetError, match=message):
        model.fit(*blobs(), validation=(np.eye(3, 4), labels))
    assert model.train_state.step == 0
