"""Ways to run a schedule: the interpreter, generated machine code, and CUDA."""

from graphnet.ir.runtime_params import RUNTIME_PARAMS
from graphnet.runtime.backend import Backend, available_backends, capacity_for
from graphnet.runtime.cpu import emit_llvm
from graphnet.runtime.cuda import as_cupy, emit_cuda, empty_on_gpu, is_on_gpu, on_host
from graphnet.runtime.diagnosis import Fault, KernelDifference, compare_kernels, first_non_finite
from graphnet.runtime.executable import Executable
from graphnet.runtime.memory import assign

__all__ = [
    "RUNTIME_PARAMS",
    "Backend",
    "Executable",
    "Fault",
    "KernelDifference",
    "as_cupy",
    "assign",
    "available_backends",
    "capacity_for",
    "compare_kernels",
    "emit_cuda",
    "emit_llvm",
    "empty_on_gpu",
    "first_non_finite",
    "is_on_gpu",
    "on_host",
]
