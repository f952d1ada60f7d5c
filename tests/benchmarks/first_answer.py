"""Times a new process to its first answer, beside ONNX Runtime. Arguments name other specs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

import graphnet as gn

from .report import duration, machine, print_table, times

SPECS = Path(__file__).parents[2] / "specs"
RUNS = 7

GRAPHNET = "import graphnet as gn; gn.load('model.safetensors').predict(x)"
ONNX_RUNTIME = "import onnxruntime as ort; ort.InferenceSession('model.onnx').run(None, {'x': x})"


def seconds(statement, shape, folder, cache):
    """Until the answer, and until the process has ended. Bytecode is cached, as pip leaves it."""
    script = f"import numpy as np; x = np.zeros({(1, *shape)}, 'f4'); {statement}; print(flush=1)"
    env = os.environ | {"GRAPHNET_CACHE": cache, "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    start = perf_counter()
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        answered = perf_counter()
    assert process.returncode == 0
    return answered - start, perf_counter() - start


def row(spec, folder):
    model = gn.compile(spec)
    model.save(f"{folder}/model.safetensors")
    model.to_onnx(f"{folder}/model.onnx")
    ways = [(GRAPHNET, ""), (GRAPHNET, f"{folder}/cache"), (ONNX_RUNTIME, "")]
    shape = model.layers.shapes["x"]
    runs = [[seconds(way, shape, folder, cache) for way, cache in ways] for _ in range(RUNS)]
    (cold, _), (warm, warm_end), (peer, peer_end) = np.min(runs, axis=0)
    return {
        "spec": Path(spec).stem,
        "no cache": duration(cold),
        "warm cache": duration(warm),
        "ONNX Runtime": duration(peer),
        "warm over ONNX Runtime": times(warm / peer),
        "the same, to the process's end": times(warm_end / peer_end),
    }


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        specs = sys.argv[1:] or [SPECS / "lenet300.json", SPECS / "resnet.json"]
        title = f"A new process that loads a model and predicts one row: the best of {RUNS}."
        print_table(title, (row(spec, folder) for spec in specs))
