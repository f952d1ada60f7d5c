"""What the unedited templates for tables must get right."""

import numpy as np
import pandas as pd
import pytest

import graphnet as gn
from tests.native.running import Library
from tests.onnx.support import served


def trained(frame, template="tabular"):
    model = gn.compile(gn.template(template), data=frame, target="y", threads=1)
    model.fit(frame, "y")
    return model


@pytest.mark.parametrize("template", ["tabular", "mlp"])
def test_fine_detail_is_learned(template):
    rng = np.random.default_rng(0)
    east, north = rng.uniform(-2, 2, (2, 7000))
    y = east + np.sin(3 * east) * np.cos(3 * north) + rng.normal(0, 0.3, 7000)
    frame = pd.DataFrame({"east": east, "north": north, "y": y})
    model = trained(frame[: 6000 if template == "mlp" else 1000], template)
    # The noise allows 0.946, and the trend alone gives 0.80.
    assert model.evaluate(frame[6000:])["r2"] > 0.9


@pytest.mark.parametrize("template", ["tabular", "mlp"])
def test_a_rare_class_is_found(template):
    rng = np.random.default_rng(0)
    is_rare = rng.random(16000) < 0.005
    x = rng.normal(size=(16000, 8)) + np.outer(is_rare, [2, 2, 2, 0, 0, 0, 0, 0])
    frame = pd.DataFrame(x, columns=list("abcdefgh")).assign(y=np.where(is_rare, "fraud", "ok"))
    found = trained(frame[:8000], template).predict_label(frame[8000:]) == "fraud"
    assert found[is_rare[8000:]].mean() > 0.25
    assert found[~is_rare[8000:]].mean() < 0.005


def test_single_values_of_a_column_that_is_mostly_0_are_told_apart():
    rng = np.random.default_rng(0)
    level = rng.integers(1, 13, 1600) * (rng.random(1600) < 0.3)
    frame = pd.DataFrame({"amount": 2.5**level * (level > 0), "y": level % 2 + level / 100})
    assert trained(frame[:600]).evaluate(frame[600:])["r2"] > 0.95


@pytest.fixture(scope="module")
def noisy():
    """A model of 400 rows; more rows; and their true probabilities. `noise` tells nothing."""
    rng = np.random.default_rng(0)
    size, noise, colour = *rng.normal(size=(2, 3400)), rng.choice(["red", "green", "blue"], 3400)
    chance = 1 / (1 + np.exp(-2 * size - 2 * (colour == "red")))
    y = np.where(rng.random(3400) < chance, "yes", "no")
    frame = pd.DataFrame({"size": size, "noise": noise, "colour": colour, "y": y})
    return trained(frame[:400]), frame[:400], frame[400:], chance[400:]


def test_only_the_hidden_layers_have_dropout(noisy):
    dropped = [node.inputs for node in noisy[0].spec.nodes if node.op == "dropout"]
    assert dropped == [("h1",), ("h2",), ("h3",)]


def test_probabilities_are_near_the_true_ones(noisy):
    model, _, rows, chance = noisy
    # Samples of 400 rows give 0.05 to 0.07, and always answering the base rate 0.28.
    assert np.abs(model.predict_proba(rows)[:, 1] - chance).mean() < 0.08


@pytest.mark.parametrize(
    ("options", "share_left"),
    [({"remove": 0.9}, 0.15), ({"level": "unit", "remove": 0.85}, 0.1)],
    ids=["weights", "units"],
)
def test_pruning_keeps_the_answers(noisy, options, share_left):
    model, train, rows, chance = noisy
    small = model.apply("obd", train, rounds=2, **options)
    assert small.costs.parameters < share_left * model.costs.parameters
    assert np.abs(small.predict_proba(rows)[:, 1] - chance).mean() < 0.08


def test_feature_removal_drops_the_useless_column(noisy):
    model, train, rows, chance = noisy
    small = model.apply("obd", train, level="feature", remove=0.34, rounds=1)
    assert list(small.features) == ["size", "colour"]
    assert np.abs(small.predict_proba(rows.drop(columns="noise"))[:, 1] - chance).mean() < 0.08


def test_int8_keeps_the_answers(noisy):
    model, train, rows, _ = noisy
    small = model.apply("quantize", train.drop(columns="y"))
    assert {small.weights[f"h{at}.weight"].dtype.name for at in (1, 2, 3)} == {"int8"}
    np.testing.assert_allclose(small.predict_proba(rows), model.predict_proba(rows), atol=0.02)


def test_compress_distils_it_into_one_member(noisy):
    model, train, rows, chance = noisy
    small = model.apply("compress", train, speedup=2, quantize=False)
    assert small.costs.parameters < model.costs.parameters / 10
    assert np.abs(small.predict_proba(rows)[:, 1] - chance).mean() < 0.08


def columns_of(model, rows):
    return [rows[name].to_numpy(object if name == "colour" else float) for name in model.features]


def test_the_onnx_export_gives_the_same_logits(noisy, tmp_path):
    model, _, rows, _ = noisy
    model.to_onnx(file := tmp_path / "model.onnx")
    [found] = served(file, *columns_of(model, rows)).values()
    np.testing.assert_allclose(found, model.predict(rows), rtol=1e-4, atol=1e-4)


def test_the_native_library_gives_the_same_logits(noisy, tmp_path):
    model, _, rows, _ = noisy
    found = np.empty((len(rows), 2), np.float32)
    assert Library(model, tmp_path / "model").call(columns_of(model, rows), [found]) == 0
    np.testing.assert_allclose(found, model.predict(rows), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "batch_size", "epochs"), [(20, 20, 400), (3000, 273, 58), (2_000_000, 2048, 5)]
)
def test_the_run_suits_the_number_of_rows(rows, batch_size, epochs):
    x = np.linspace(0, 1, rows)[:, None]
    train = gn.compile(gn.template("tabular"), data=(x, x)).spec.train
    assert (train.batch_size, train.epochs) == (batch_size, epochs)
