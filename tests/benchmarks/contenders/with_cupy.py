"""graphnet on the GPU. Like the peers, it is given data that is there already."""

import cupy

import graphnet as gn

from . import with_graphnet


class OnGpu:
    def __init__(self, workload, weights):
        self.model = gn.compile(workload.spec, backend="cupy", dtype=workload.dtype)

    def epoch(self, x, y):
        return super().epoch(cupy.asarray(x), y)  # Targets are checked on the host.


class Step(OnGpu, with_graphnet.Kernel):
    pass


class Fit(OnGpu, with_graphnet.Fit):
    pass
