"""Every later version must read the files in format2/ alike. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from graphnet.model.saving import files

FOLDER = Path(__file__).parent / "format2"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("options", [{}, {"jit": False}, {"dtype": "float64"}])
def test_an_int8_model_gives_the_same_answers(options):
    model = gn.load(FOLDER / "int8.safetensors", **options)
    assert model.weights["n1.weight"].dtype == np.int8
    assert not model.weights["n1.weight"][~model.masks["n1.weight"]].any()
    # Another processor may round an activation the other way.
    np.testing.assert_allclose(model.predict(np.array(EXPECTED["x"])), EXPECTED["int8"], atol=2e-3)


def test_an_array_of_another_type_is_refused(tmp_path):
    contents = files.read(FOLDER / "int8.safetensors")
    contents.arrays["n0.weight"] = contents.arrays["n0.weight"].astype(np.float32)
    files.write(path := tmp_path / "other.safetensors", contents)
    with pytest.raises(gn.ModelFileError, match="holds float32, and not int8"):
        gn.load(path)


def test_a_run_cannot_have_settled_before_its_first_batch(tmp_path):
    arrays, metadata = files.read(FOLDER / "int8.safetensors")
    metadata["state"] = metadata["state"].replace('"settled":false', '"settled":true')
    files.write(path := tmp_path / "other.safetensors", files.Contents(arrays, metadata))
    with pytest.raises(gn.ModelFileError, match="contradict one another"):
        gn.load(path)


@pytest.mark.parametrize(
    ("forms", "message"),
    [
        ({"wieght": {}}, "no array 'wieght'"),
        ({"weight": {"scale_axes": [2]}}, "names an axis"),
        ({"weight": {"input": "dynamic", "range_of": "x.y"}}, "no int8 array"),
    ],
)
def test_a_wrong_int8_key_is_refused(forms, message):
    node = {"name": "out", "op": "dense", "units": 2, "int8": forms}
    with pytest.raises(gn.SpecError, match=message):
        gn.compile({"inputs": {"x": {"shape": [3]}}, "nodes": [node]})
