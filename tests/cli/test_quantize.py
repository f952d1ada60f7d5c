from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from tests.cli.conftest import SPEC, write_spec


@pytest.fixture
def wide(run):
    """Saved as wide.safetensors, with enough weights to quantize."""
    write_spec(nodes=[SPEC["nodes"][0] | {"units": 130}, SPEC["nodes"][1]])
    run("train net.json pets.csv --precision bfloat16 --out wide.safetensors")


def test_with_labels_it_prints_the_metrics_of_both(run, wide):
    result = run("quantize wide.safetensors pets.csv --json").json
    assert result["metrics"]["accuracy"] == result["report"]["summary"]["before"]["accuracy"] == 1
    assert gn.load("wide.quantized.safetensors").weights["hidden.weight"].dtype == np.int8
    assert run("train wide.quantized.safetensors pets.csv --out more.safetensors").refused("int8")


def test_it_needs_no_labels_but_every_column(run, wide):
    lines = [line.split(",") for line in Path("pets.csv").read_text().splitlines()]
    for name, columns in ("inputs.csv", 3), ("short.csv", 2):
        Path(name).write_text("\n".join(",".join(line[:columns]) for line in lines))
    assert run("quantize wide.safetensors short.csv").refused("'b'")
    summary = run("quantize wide.safetensors inputs.csv --json").json["report"]["summary"]
    assert (summary["int8 arrays"], summary["same class"]) == (2, 1)
