"""A new user's slips are answered with what to do instead."""

from pathlib import Path

import pytest

from tests.cli.conftest import write_spec


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("train pets.csv --target pet", "graphnet train tabular pets.csv"),
        ("train . pets.csv", "graphnet train images ."),
        ("train tabluar pets.csv", "templates: tabular, mlp"),
        ("train pets.csv net.json", "a spec or a model comes first"),
        ("predict pets.csv m.safetensors", "the model comes first"),
        ("prune net.json pets.csv", "graphnet train net.json"),
        ("check other.onnx", "graphnet import other.onnx"),
        ("predict other.onnx pets.csv", "graphnet import other.onnx"),
        ("train net.json pets.csv --out m.onnx", "graphnet export"),
        ("train net.json pets.csv --validation 20%", "a share from 0 to below 1"),
        ("compile auto.json", "give the model in its place"),
        ("profile auto.json", "give the model in its place"),
    ],
)
def test_a_slip_is_explained(run, line, advice):
    Path("other.onnx").write_bytes(b"\x08\x09")
    write_spec("auto.json", loss="auto")
    assert run(line).refused(advice)


@pytest.mark.parametrize("line", ["-h", "train -h"])
def test_help_has_a_short_flag(run, line):
    done = run(line)
    assert done.status == 0
    assert "Usage" in done.out
