"""Prediction beside ONNX Runtime, and curvature beside BackPACK."""

from dataclasses import replace

import numpy as np

from ..contenders import Weights
from ..contenders.with_graphnet import starting_weights
from ..floor import work
from ..race import Processes, fresh_processes, race
from ..report import Row, duration, durations, print_table, share, speedup, times
from ..settings import Settings
from ..workloads import CLASSES, Network, Workload

KEPT = 0.05  # of the weights of a pruned network


def predict(settings: Settings) -> None:
    def rows(processes):
        for name, usual in settings.chosen(["tabular", "lenet300", "lenet5", "resnet"]).items():
            weights, forward = as_if_trained(starting_weights(usual)), work(usual.spec).forward
            one, many = (
                usual.with_rows(1, 64),
                usual.with_rows(256, 2 if usual.convolutional else 8),
            )
            cases = [
                (one, weights, forward, 2 if name == "tabular" else 1.2),
                (many, weights, forward, 1.5),
            ]
            if name == "lenet300":
                sparse = replace(many, name=f"{many.name}, {1 - KEPT:.0%} pruned")
                cases.append((sparse, pruned(weights), KEPT * forward, 5))
            yield from (row(settings, processes, "predict", *case) for case in cases)

    with fresh_processes(settings.among(["onnxruntime-1", "onnxruntime", "predict"])) as processes:
        print_table(
            "One call of `predict`, beside ONNX Runtime on one thread and on all. "
            "A pruned network's floor counts the weights that are left.",
            rows(processes),
        )


def curvature(settings: Settings) -> None:
    net = Network(784)
    for units in 300, 100:
        net.add("dense", units=units)
        net.add("relu")
    workload = Workload("784-300-100-10", net.finish(batch=1000), batches=2)
    # Forward, then backward once for each class, then one product of squares for each layer.
    counts = work(workload.spec)
    multiply_adds = 2 * counts.forward + CLASSES * counts.backward
    with fresh_processes(settings.among(["backpack", "curvature"])) as processes:
        weights = starting_weights(workload)
        print_table(
            "The exact Gauss-Newton diagonal, beside BackPACK's `DiagGGNExact`.",
            [row(settings, processes, "curvature", workload, weights, multiply_adds, target=3)],
        )


def row(
    settings: Settings,
    processes: Processes,
    ours: str,
    workload: Workload,
    weights: Weights,
    multiply_adds: float,
    target: float,
) -> Row:
    seconds = race(processes, workload, weights, settings.rounds).batch
    floor = settings.floor(workload.rows * multiply_adds)
    return {
        "workload": workload.name,
        "rows": f"{workload.rows:,}",
        **durations(seconds, processes),
        "ratio": times(speedup(seconds, ours, processes.keys() - {ours})),
        "target": f"{target}×",
        "floor": duration(floor),
        "share": share(floor, seconds.get(ours)),
    }


def as_if_trained(weights: Weights) -> Weights:
    """Biases and batch norms start as zeros and ones, which would hide mistakes in using them."""
    rng = np.random.default_rng(0)
    return {
        name: array + rng.random(array.shape, array.dtype) / 4 if array.ndim == 1 else array
        for name, array in weights.items()
    }


def pruned(weights: Weights) -> Weights:
    """With the largest of each matrix's weights left."""
    return {
        name: array * (abs(array) > np.quantile(abs(array), 1 - KEPT)) if array.ndim > 1 else array
        for name, array in weights.items()
    }
