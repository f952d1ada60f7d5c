"""Every later version must read the files in format1/ as the first did. Never write them again."""

import json
import shutil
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


@pytest.mark.filterwarnings("ignore:.*missing")
def test_a_checkpoint_goes_on_with_its_own_encoding(tmp_path):
    """The losses are those of a run that the first release resumed itself."""
    path = shutil.copy(FOLDER / "checkpoint.safetensors", tmp_path)
    hidden = {"name": "h", "op": "dense", "units": 3, "activation": "tanh"}
    spec = {
        "inputs": {"x": {"shape": "auto"}},
        "nodes": [hidden, {"name": "o", "op": "dense", "units": "auto"}],
        "loss": "auto",
        "train": {"batch_size": 16, "early_stopping": {"patience": 9}},
    }

    def resume(table, epochs):
        model = gn.compile(spec, data=table, target="price", validation=0.2, jit=False)
        checkpoints = gn.Checkpoints(path, resume=True)
        return model.fit(table, "price", validation=0.2, epochs=epochs, checkpoints=checkpoints)

    other = tmp_path / "other.csv"
    other.write_text((FOLDER / "prices.csv").read_text().replace(",x,", ",y,", 1))
    with pytest.raises(gn.DataError, match="the data has changed"):
        resume(other, 3)
    resume(FOLDER / "prices.csv", 3)
    losses = resume(FOLDER / "prices.csv", 4).loss
    assert_allclose(losses, [2.47674, 2.44024, 2.40405, 2.37138], atol=2e-5)
