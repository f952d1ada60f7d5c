"""How CPU time and peak memory grow with a network or its data: `python -m tests.stress.growth`.

Each size has a process of its own. Arguments name the kinds to measure, in place of all.
"""

import gc
import json
import os
import re
import sys
import tempfile
import time
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import graphnet as gn
from tests.stress.excesses import dense, embedding, net, sequence
from tests.stress.isolation import ROOT

_POOL = {"op": "global_avg_pool"}

# Each kind takes a size, and returns the work to measure.


def in_a_row(nodes):
    body = [{"name": "mix", **dense(16, activation="tanh")}]
    body.append({"name": "sum", "op": "add", "inputs": ["x", "mix"]})
    blocks = {"b": {"nodes": body}}
    return first_step(net({"block": "b", "repeat": nodes // 2}, shape=[16], blocks=blocks))


def side_by_side(nodes):
    total = {"op": "add", "inputs": [f"n{number}" for number in range(nodes)]}
    return first_step(net(*[dense(16, inputs=["x"], activation="tanh")] * nodes, total, shape=[16]))


def sharing_in_a_chain(nodes):
    later = (dense(16, share=f"n{number}", activation="tanh") for number in range(nodes - 1))
    return first_step(net(dense(16), *later, shape=[16]))


def weights(count):
    return first_step(net(dense(count // 1000, activation="tanh"), dense(16), shape=[1000]))


def lstm(length):
    return first_step(sequence(embedding(99), {"op": "lstm", "units": 16}), length)


def attention(length):
    return first_step(sequence(embedding(99), {"op": "attention", "heads": 1}, _POOL), length)


def vocabulary(entries):
    return first_step(sequence(embedding(entries), _POOL), 32)


def importing(blocks):
    _transformer(blocks).to_onnx("net.onnx")
    return lambda: gn.from_onnx("net.onnx", threads=1).predict(_ids(32))


def quantizing(blocks):
    model = _transformer(blocks)
    return lambda: model.apply("quantize", _ids(32)).predict(_ids(32))


def exporting(blocks):
    model = _transformer(blocks)
    return lambda: model.to_library("net.o", max_sizes={"time": 32})


def first_step(spec, length=None):
    def work():
        model = gn.compile(spec | {"loss": {"op": "mse"}}, threads=1)
        x = _ids(length) if length else np.zeros((32, *model.layers.shapes["x"]))
        model.step(x, np.zeros((32, 16)))

    return work


def _ids(length):
    return np.random.default_rng(0).integers(99, size=(32, length))


def _transformer(blocks):
    body = json.loads((ROOT / "specs/gpt.json").read_text())["blocks"]
    spec = sequence(embedding(99, 128), {"block": "transformer", "repeat": blocks}, _POOL)
    return gn.compile(spec | {"blocks": body}, threads=1)


SIZES = {
    in_a_row: (100, 1000),
    side_by_side: (100, 1000),
    sharing_in_a_chain: (100, 1000),
    weights: (10**6, 10**7),
    lstm: (1000, 10_000),
    attention: (512, 5120),
    vocabulary: (10**5, 10**6),
    importing: (4, 40),
    quantizing: (4, 40),
    exporting: (4, 40),
}


def usage():
    """CPU seconds, and the peak in MB as Linux reports it."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return np.array([time.process_time(), int(peak) / 977])


def measure(kind, size):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        kind(min(SIZES[kind]) // 4)()  # for what Python imports on first use
        work = kind(size)
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        before = usage()
        work()
    print(
        "{}, {:,}: {:.2f} s, {:.0f} MB".format(kind.__name__, size, *(usage() - before)), flush=True
    )


def left_behind(models):
    """The kB and the threads that stay, of models that each get machine code and are dropped."""

    def held_after(count):
        for number in range(count):
            model = gn.compile(net(dense(200 + number % 20), shape=[256]), threads=2)
            model.predict(np.zeros((64, 256), np.float32))
        del model
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        threads = len(list(Path("/proc/self/task").iterdir()))
        return np.array([pages * os.sysconf("SC_PAGE_SIZE") // 1000, threads])

    before = held_after(20)
    return held_after(models) - before


def main(names):
    os.environ["GRAPHNET_CACHE"] = ""
    with get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        for kind in (kind for kind in SIZES if kind.__name__ in names or not names):
            for size in SIZES[kind]:
                processes.apply(measure, (kind, size))
    if not names:
        print("1,000 models leave {} kB and {} threads".format(*left_behind(1000)))


if __name__ == "__main__":
    main(sys.argv[1:])
