import json
from itertools import product

import numpy as np
import pytest

import graphnet as gn
from tests.examples.helpers import SPECS
from tests.onnx.support import noise, served, session

ROWS = 300
SPEC = {
    "inputs": {"x": {"shape": "auto"}},
    "nodes": [
        {"name": "hidden", "op": "dense", "units": 8, "activation": "tanh"},
        {"name": "size", "op": "dense", "units": "auto"},  # also the name of a column
    ],
    "loss": "auto",
    "data": {"missing": ["-999"]},
}


def write_table(path, columns):
    cells = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    path.write_text("\n".join([",".join(columns), *cells]))
    return path


@pytest.fixture
def columns():
    rng = np.random.default_rng(0)
    return {
        "size": np.where(np.arange(ROWS) % 9, 1e9 + rng.normal(size=ROWS), np.nan),
        "depth": np.where(np.arange(ROWS) % 7, rng.normal(size=ROWS), -999),
        "wet": rng.choice(["yes", "no"], ROWS),
        "seen": np.datetime64("2020-01-01") + rng.integers(1500, size=ROWS),
        "colour": rng.choice(["Red", "grün", "blue", ""], ROWS).astype(object),
        "town": rng.choice([f"town {n}x" for n in range(70)], ROWS),
    }


@pytest.mark.parametrize("target", [noise(ROWS) * 50 + 400, ["cat", "dog", "eel"] * (ROWS // 3)])
@pytest.mark.filterwarnings("ignore:in .*missing")
def test_the_file_encodes_raw_columns(target, columns, file, tmp_path):
    table = write_table(tmp_path / "train.csv", columns | {"y": target})
    model = gn.compile(SPEC, data=table, target="y", jit=False)
    model.to_onnx(file)
    columns["colour"][:5] = "RED", "Grün", "NA", "never seen", "N/A"

    feeds = columns | {"wet": columns["wet"] == "yes", "seen": columns["seen"].astype(int)}
    feeds = [x.astype(object if x.dtype.kind in "UO" else float) for x in feeds.values()]
    [found] = served(file, *feeds).values()

    kinds = [rule.kind for rule in model.encoding.features]
    assert kinds == ["number", "number", "boolean", "date", "category", "category"]
    assert [given.name for given in session(file).get_inputs()] == list(columns)
    expected = model.predict(write_table(tmp_path / "new.csv", columns))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    facts = session(file).get_modelmeta().custom_metadata_map
    assert json.loads(facts.get("classes", "{}")) == (
        {"size/output": model.classes} if model.classes else {}
    )


def test_the_monks_example_predicts_the_same(file):
    robots = np.array(list(product("123", "123", "12", "123", "1234", "12")), object)
    features = {f"c{number}": column for number, column in enumerate(robots.T, 2)}
    table = features | {"c1": robots[:, 0] == robots[:, 1], "c8": np.arange(len(robots))}
    model = gn.compile(SPECS / "monks.json", data=table, jit=False)
    model.to_onnx(file)

    [found] = served(file, *features.values()).values()

    np.testing.assert_allclose(found, model.predict(features), rtol=1e-5, atol=1e-5)
