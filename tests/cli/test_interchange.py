import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphnet as gn

pytest.importorskip("onnx")


@pytest.fixture
def model(run):
    """It takes an array. A table's encoding can be exported, but not imported."""
    model = gn.compile("net.json", jit=False)
    model.save("m.safetensors")
    return model


def test_export_then_import(run, model):
    assert run("export m.safetensors --json").json["file"] == "m.onnx"
    done = run("import m.onnx --divide 2 --mean 1,3 --out back.safetensors")

    assert done.status == 0 and "The loss is cross_entropy" in done.err
    Path("back.json").write_text(done.out)
    back, x = gn.load("back.safetensors", jit=False), np.array([[4.0, -2.0]])
    assert gn.load_spec("back.json") == back.spec
    np.testing.assert_allclose(back.predict(x), model.predict(x / 2 - [1, 3]), atol=1e-6)


def test_mistakes_are_refused_and_nothing_is_replaced(run, model):
    model.to_onnx("m.onnx")

    assert run("export m.safetensors").refused("m.onnx exists")
    assert run("export m.safetensors --force").status == 0
    assert run("export m.safetensors --out m.safetensors --force").refused("is an input")
    assert run("import m.onnx --out m.safetensors").refused("m.safetensors exists")
    assert run("import m.onnx --std wide").refused("--std needs a number")
    assert run("import m.onnx --loss mes").refused("'mse'")
    assert run("import pets.csv").refused("no ONNX model")


def test_without_the_extra_it_says_so(run, model):
    code = "import sys; sys.modules['onnx'] = None; from graphnet.cli import main; main()"
    command = [sys.executable, "-c", code, "export", "m.safetensors"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 1 and "pip install 'graphnet-compiler[onnx]'" in done.stderr
