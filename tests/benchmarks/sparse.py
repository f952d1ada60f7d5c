"""Finds the share of weights below which skipping zeros pays: `python -m tests.benchmarks.sparse`.

One thread, by its own clock, so other work on the machine matters little.
"""

import time
from unittest import mock

import numpy as np

import graphnet as gn
from graphnet.codegen.llvm.gemm import sparse
from graphnet.codegen.llvm.target import host_target

LAYERS = [(128, 64), (784, 300), (2048, 1024)]
SHARES = np.array([0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7])


def seconds_by_share(inputs: int, units: int, rows: int, skips: bool) -> np.ndarray:
    layer = {"name": "y", "op": "dense", "units": units}
    model = gn.compile({"inputs": {"x": {"shape": [inputs]}}, "nodes": [layer]}, threads=1)
    rng = np.random.default_rng(0)
    x, draws = rng.standard_normal((rows, inputs), np.float32), rng.random((inputs, units))

    def seconds(share: float) -> float:
        model.set_weights({"y.weight": draws < share})
        clock = []
        for _ in range(8 if rows > 1 else 50):
            model.predict(x)
            clock.append(time.thread_time())
        return np.diff(clock).min()

    with mock.patch.object(sparse, "skipping_pays", return_value=skips):
        return np.array([seconds(share) for share in SHARES])


def row(inputs: int, units: int, rows: int) -> str:
    skipping, dense = (seconds_by_share(inputs, units, rows, skips) for skips in (True, False))
    measured = np.interp(np.median(dense), np.maximum.accumulate(skipping), SHARES)
    lanes, shares = host_target().vector_bytes // 4, np.linspace(0, 1, 1001)
    pays = sparse.skipping_pays(shares * inputs * units, inputs, units, rows, lanes)
    return f"| {inputs} → {units} | {rows} | {measured:.0%} | {shares[pays].max(initial=0):.0%} |"


if __name__ == "__main__":
    print("| layer | rows | measured | the rule |\n| --- | --- | --- | --- |")
    for rows in (1, 256):
        for layer in LAYERS:
            print(row(*layer, rows))
