import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import graphnet as gn
from tests.examples.helpers import SPECS, digit_images, trained


def test_the_digits_command_trains_prunes_and_saves(tmp_path):
    command = [sys.executable, "-m", "graphnet", "train", SPECS / "digits.json", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    result = json.loads(done.stdout)
    assert result["metrics"]["accuracy"] >= 0.96
    assert result["parameters"] < 0.07 * result["unpruned"]["parameters"]
    spec = gn.load(tmp_path / "digits.safetensors").spec
    assert {"batch_norm", "dropout"} <= {node.op for node in spec.nodes}
    assert [entry.name for entry in spec.passes] == ["clip"]


@pytest.mark.parametrize(("name", "epochs"), [("lenet300", 10), ("lenet5", 10)])
def test_the_lenets_learn_digits(name, epochs):
    x, y = digit_images(28, 700)
    model = trained(name, x[::2], y[::2], epochs=epochs, batch_size=32)
    assert model.evaluate(x[1::2], y[1::2])["accuracy"] > 0.93


def test_the_residual_net_learns_and_each_repeat_has_its_own_weights():
    images, y = digit_images(32, 240)
    x = np.stack([images] * 3, axis=-1)
    model = trained("resnet", x[:160], y[:160], epochs=6, batch_size=16)
    assert model.evaluate(x[160:], y[160:])["accuracy"] > 0.8
    assert sum(array.ndim == 4 for array in model.weights.values()) == 15


def test_the_fashion_net_learns():
    x, y = digit_images(28, 600)
    model = trained("fashion", x[::2], y[::2], epochs=8, batch_size=32)
    assert model.evaluate(x[1::2], y[1::2])["accuracy"] > 0.85


def test_sigmoid_layers_learn_sooner_with_batch_norm(tmp_path):
    x, y = digit_images(28, 1200)
    np.savez(tmp_path / "digits.npz", x=x, y=y)
    script = runpy.run_path(str(SPECS / "batch_norm_curves.py"))
    curves = script["accuracy_curves"](tmp_path / "digits.npz", epochs=5)
    assert curves["with batch norm"][-1] > 0.85 > 0.5 > curves["without"][-1]
    script["draw"](curves, tmp_path / "curves.png")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
