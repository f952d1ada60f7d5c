"""Every later version must read the files in format1/ as the first did. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphnet as gn

FOLDER = Path(__file__).parent / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
IMAGES, LABELS = np.array(EXPECTED["images"]), np.array(EXPECTED["labels"])


def load(name):
    return gn.load(FOLDER / f"{name}.safetensors", threads=1)


def assert_predicts(model, x, name):
    assert_allclose(model.predict(x), EXPECTED[name], rtol=0, atol=1e-5)


def test_a_spec_means_the_same_network():
    assert_predicts(gn.compile(FOLDER / "spec.json", threads=1), IMAGES, "spec")


def test_training_goes_on_with_the_saved_optimizer():
    model = load("trained")
    assert_predicts(model, IMAGES, "trained")
    # Ahead of a batch norm its gradient is only rounding, which Adam would make a step of.
    model.set_masks({"stack/0/mix.bias": np.zeros(2)})
    model.step(IMAGES, LABELS)
    assert_predicts(model, IMAGES, "after_a_step")


def test_a_pruned_model_keeps_its_masks():
    model = load("sparse")
    assert_predicts(model, IMAGES, "sparse")
    assert sum(mask.sum() for mask in model.masks.values()) == EXPECTED["weights_left"]


@pytest.mark.filterwarnings("ignore:.*missing")
def test_a_table_is_encoded_as_in_training():
    model = load("table")
    assert_predicts(model, FOLDER / "rows.csv", "table")
    assert model.predict_label(FOLDER / "rows.csv").tolist() == EXPECTED["grades"]
