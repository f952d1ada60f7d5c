"""Ways to run a schedule: the interpreter, generated machine code, and CUDA."""

from graphnet.ir.runtime_params import RUNTIME_PARAMS
from graphnet.runtime.backend import Backend, available_backends, capacity_for, ranks_of
from graphnet.runtime.diagnosis import (
    KernelDifference,
    compare_kernels,
    first_non_finite,
)
from graphnet.runtime.executable import Executable
from graphnet.runtime.gpu import as_cupy, empty_on_gpu, is_on_gpu, on_host
from graphnet.runtime.memory import assign
from graphnet.runtime.prepared import Prepared

__all__ = [
    "RUNTIME_PARAMS",
    "Backend",
    "Executable",
    "KernelDifference",
    "Prepared",
    "as_cupy",
    "assign",
    "available_backends",
    "capacity_for",
    "compare_kernels",
    "empty_on_gpu",
    "first_non_finite",
    "is_on_gpu",
    "on_host",
    "ranks_of",
]
