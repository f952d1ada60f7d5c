"""The files in format1/ were written by release 0.1.0, with its answers for each row alone."""

import csv
import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import graphnet as gn

FOLDER = Path(__file__).parent / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
RECORDS = list(csv.DictReader((FOLDER / "codes.csv").read_text().splitlines()))
pytestmark = pytest.mark.filterwarnings("ignore:in the table")


@pytest.mark.parametrize("name", ["numbers", "labels"])
def test_scaling_marks_and_merged_codes_give_the_old_answers(name, tmp_path):
    model = gn.load(FOLDER / f"{name}.safetensors", jit=False)
    model.save(tmp_path / "again.safetensors")
    for each in model, gn.load(tmp_path / "again.safetensors", jit=False):
        answers = [each.predict(record).squeeze() for record in RECORDS * 2]
        assert_allclose(answers, EXPECTED[name] * 2, rtol=1e-6, atol=1e-6)


def test_merged_labels_stay_merged():
    model = gn.load(FOLDER / "labels.safetensors", jit=False)
    assert model.classes == EXPECTED["classes"]
    assert_allclose(
        [model.evaluate(row, metrics=[])["loss"] for row in RECORDS], EXPECTED["losses"], rtol=1e-5
    )
