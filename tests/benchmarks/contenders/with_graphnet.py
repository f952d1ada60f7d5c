"""graphnet, as a user would call it: NumPy arrays in, default settings."""

from importlib import import_module
from pkgutil import walk_packages

import numpy as np

import graphnet as gn

from .. import plugin  # noqa: F401

# Start-up leaves out every contender's imports, and graphnet's would wait for their first use.
for package in map(import_module, ["graphnet.model", "graphnet.ops", "graphnet.codegen.llvm"]):
    for module in walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)
import_module("graphnet_passes")


def starting_weights(workload):
    return dict(gn.compile(workload.spec, dtype=workload.dtype).weights)


class Step:
    def __init__(self, workload, weights):
        self.model = gn.compile(workload.spec, dtype=workload.dtype)  # its seed gives those weights

    def epoch(self, x, y):
        batches = list(zip(x, y, strict=True))
        return lambda: [self.model.step(*batch) for batch in batches]


class StepInBfloat16(Step):
    def __init__(self, workload, weights):
        self.model = gn.compile(workload.spec, precision="bfloat16")


class Fit(Step):
    def epoch(self, x, y):
        rows, targets = x.reshape(-1, *x.shape[2:]), y.reshape(-1, *y.shape[2:])
        options = {"epochs": 1, "progress": False, "shuffle": False}  # the peers do not shuffle
        return lambda: self.model.fit(rows, targets, **options).loss[-1:]


class Predict:
    def __init__(self, workload, weights):
        self.model = gn.compile(workload.spec)
        self.model.set_weights(weights)
        pruned = [name for name in self.model.prunable if np.mean(weights[name] == 0) > 0.5]
        self.model.set_masks({name: weights[name] != 0 for name in pruned})

    def epoch(self, x, y):
        batches = list(x)
        return lambda: [self.model.predict(batch) for batch in batches]


class Curvature(Step):
    def epoch(self, x, y):
        batches = list(zip(x, y, strict=True))
        return lambda: [self.model.curvature(*batch) for batch in batches]
