"""How CPU time and peak memory grow with a network: `python -m tests.stress.growth`.

Each size has a process of its own, which loads a spec, compiles it and makes a first step.
"""

import gc
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np

import graphnet as gn
from tests.stress.excesses import dense, net
from tests.stress.isolation import python


def in_a_row(nodes):
    body = [{"name": "mix", **dense(16, activation="tanh")}]
    body.append({"name": "sum", "op": "add", "inputs": ["x", "mix"]})
    return net({"block": "b", "repeat": nodes // 2}, shape=[16], blocks={"b": {"nodes": body}})


def side_by_side(nodes):
    total = {"op": "add", "inputs": [f"n{number}" for number in range(nodes)]}
    return net(*[dense(16, inputs=["x"], activation="tanh")] * nodes, total, shape=[16])


def sharing_in_a_chain(nodes):
    later = (dense(16, share=f"n{number}", activation="tanh") for number in range(nodes - 1))
    return net(dense(16), *later, shape=[16])


def weights(count):
    return net(dense(count // 1000, activation="tanh"), dense(16), shape=[1000])


SIZES = {in_a_row: (100, 1000, 10_000), side_by_side: (100, 1000)}
SIZES |= {sharing_in_a_chain: (100, 1000), weights: (10**6, 10**7)}


def first_step(spec):
    model = gn.compile(spec | {"loss": {"op": "mse"}}, threads=1)
    model.step(np.zeros((32, *model.layers.shapes["x"])), np.zeros((32, 16)))


def usage():
    """CPU seconds, and the peak in MB as Linux reports it."""
    return np.array([time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 977])


def measure(name, size):
    first_step(in_a_row(2))
    before = usage()
    first_step(globals()[name](int(size)))
    print("{}, {:,}: {:.2f} s, {:.0f} MB".format(name, int(size), *(usage() - before)))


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


def measure_all():
    for network, sizes in SIZES.items():
        for size in sizes:
            child = python("-m", __spec__.name, network.__name__, size)
            print(child.stdout + child.stderr, end="", flush=True)
    print("1,000 models leave {} kB and {} threads".format(*left_behind(1000)))


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else measure_all()
