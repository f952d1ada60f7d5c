"""Ways to run a schedule: the interpreter, generated machine code, and CUDA."""

from graphnet.backends.backend import Backend, available_backends, capacity_for
from graphnet.backends.cuda import as_cupy, emit_cuda, empty_on_gpu, is_on_gpu, on_host
from graphnet.backends.diagnosis import Fault, StepDifference, compare_steps, first_non_finite
from graphnet.backends.executable import FRAMES, Executable
from graphnet.backends.llvm import emit_llvm
from graphnet.backends.memory import assign

__all__ = [
    "FRAMES",
    "Backend",
    "Executable",
    "Fault",
    "StepDifference",
    "as_cupy",
    "assign",
    "available_backends",
    "capacity_for",
    "compare_steps",
    "emit_cuda",
    "emit_llvm",
    "empty_on_gpu",
    "first_non_finite",
    "is_on_gpu",
    "on_host",
]
