"""Files hold only the weights that are left, and `costs` counts only those."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.model.saving import files
from tests.examples.helpers import SPECS
from tests.model.support import bits, blobs, build, classifier
from tests.model.test_files import rewrite

MASK = np.arange(24).reshape(4, 6) % 3 == 0


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("steps_before", [0, 2])
def test_training_goes_on_to_the_same_bits(path, steps_before):
    model, (x, y) = build(classifier()), blobs()
    model.fit(x, y, steps=steps_before)
    model.set_masks({"h.weight": MASK})
    model.fit(x, y, steps=2)
    model.save(path)
    # The optimizer's state is left out only where it is zero.
    sizes = {array.size for name, array in files.read(path).arrays.items() if "h.weight." in name}
    assert sizes == {24 if steps_before else 8}
    assert files.read(path).arrays["kept/h.weight"].shape == (8,)
    loaded = gn.load(path, jit=False)
    for each in model, loaded:
        each.fit(x, y, steps=2)
    assert bits(loaded) == bits(model)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.arrays.pop("mask/h.weight"), "no mask that fits"),
        (lambda c: c.arrays.update({"kept/h.weight": np.ones(9)}), "no mask that fits"),
        (lambda c: c.arrays.update({"mask/h.weight": np.ones(3, np.uint8)}), "does not fit"),
    ],
)
def test_values_and_places_must_agree(path, edit, message):
    model = build(classifier())
    model.set_masks({"h.weight": MASK})
    model.save(path)
    rewrite(path, edit)
    with pytest.raises(gn.ModelFileError, match=message):
        gn.load(path)


def test_lenet300_at_a_hundredth_is_thirty_times_smaller(path):
    model, rng = gn.compile(SPECS / "lenet300.json", jit=False), np.random.default_rng(0)
    data = rng.integers(256, size=(4, 784)), np.arange(4)
    small = model.apply("obd", *data, remove=0.99, criterion="random", retrain_epochs=0)
    small.save(path, optimizer=False)
    assert path.stat().st_size == small.costs.bytes < 266_200 * 4 / 30
    np.testing.assert_array_equal(gn.load(path, jit=False).predict(data[0]), small.predict(data[0]))


def test_costs_count_each_use_of_a_weight_that_is_left():
    nodes = [
        {"name": "c", "op": "conv1d", "filters": 2, "kernel": 3},
        {"name": "flat", "op": "flatten"},
        {"name": "y", "op": "dense", "units": 5},
    ]
    model = gn.compile({"inputs": {"x": {"shape": [6, 1]}}, "nodes": nodes})
    assert (model.costs.parameters, model.costs.flops) == (8 + 45, 2 * (4 * 6 + 40))
    model.set_masks({"c.weight": np.arange(6).reshape(3, 1, 2) < 2})
    assert (model.costs.parameters, model.costs.flops) == (4 + 45, 2 * (4 * 2 + 40))
