"""plugins/example, installed by pip into a folder of its own and found by its entry point."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphnet as gn

SOURCE = Path(__file__).parents[2] / "plugins" / "example"

USE = """
import sys
import numpy as np
import graphnet as gn

gn.testing.check_op("snake", [5], frequency=2)
model = gn.compile({
    "inputs": {"x": {"shape": [1]}},
    "nodes": [
        {"name": "h", "op": "dense", "units": 16, "activation": {"op": "snake", "frequency": 2}},
        {"name": "y", "op": "dense", "units": 1},
    ],
    "loss": {"op": "mse"},
    "passes": [{"pass": "centralize", "nodes": ["y"]}],
    "train": {"optimizer": {"name": "momentum", "lr": 0.003}, "epochs": 300},
})
x = np.linspace(-3, 3, 64)[:, None]
before = model.weights["y.weight"].sum()
model.fit(x, np.cos(2 * x))
model.save(sys.argv[1])
print(model.evaluate(x, np.cos(2 * x))["r2"], model.weights["y.weight"].sum() - before)
"""


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_its_op_and_pass_work_with_no_import_and_are_missed_by_name(tmp_path):
    source = shutil.copytree(SOURCE, tmp_path / "source")  # A build leaves files behind.
    site, saved = tmp_path / "site", tmp_path / "model.safetensors"
    offline = ["--no-build-isolation", "--no-deps", "--no-index"]
    python("-m", "pip", "install", *offline, "--target", site, source)

    r2, drift = map(float, python("-c", USE, saved, PYTHONPATH=str(site)).split())

    assert r2 > 0.95
    assert drift == pytest.approx(0, abs=1e-4)  # Centred gradients cannot move the sum.
    with pytest.raises(gn.PluginError, match=r"(?s)'snake'.*graphnet[-_]example"):
        gn.load(saved)
