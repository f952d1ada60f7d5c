import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import graphnet as gn
from graphnet.cli import main

SPEC = {
    "inputs": {"x": {"shape": [2]}},
    "nodes": [
        {"name": "hidden", "op": "dense", "units": 10, "activation": "tanh"},
        {"name": "logits", "op": "dense", "units": 2},
    ],
    "loss": {"op": "cross_entropy"},
    "train": {"optimizer": {"name": "adam", "lr": 0.05}, "epochs": 5},
    "data": {"target": "pet", "ignore": ["id"]},
}


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, cause):
        is_short = self.err.startswith("error: ") and len(self.err.splitlines()) < 5
        return self.status == 1 and not self.out and is_short and cause in self.err


def write_spec(name="net.json", /, **changes):
    Path(name).write_text(json.dumps(SPEC | changes))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds net.json and pets.csv, which is sorted by class."""
    monkeypatch.chdir(tmp_path)
    write_spec()
    points = np.random.default_rng(0).normal(np.repeat([-3, 3], 50)[:, None], size=(100, 2))
    lines = [f"{n:03},{a},{b},{'cat' if n < 50 else 'dog'}" for n, (a, b) in enumerate(points)]
    Path("pets.csv").write_text("\n".join(["id,a,b,pet", *lines]))

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        return Run(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def model(run):
    """Saved as m.safetensors."""
    model = gn.compile("net.json", jit=False)
    model.fit("pets.csv", validation=0.2)
    model.save("m.safetensors")
    return model
