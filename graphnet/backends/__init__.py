"""Ways to run a schedule: the interpreter, and generated machine code."""

from graphnet.backends.backend import Backend, available_backends, capacity_for
from graphnet.backends.diagnosis import Fault, StepDifference, compare_steps, first_non_finite
from graphnet.backends.executable import FRAMES, Executable
from graphnet.backends.llvm import emit_llvm

__all__ = [
    "FRAMES",
    "Backend",
    "Executable",
    "Fault",
    "StepDifference",
    "available_backends",
    "capacity_for",
    "compare_steps",
    "emit_llvm",
    "first_non_finite",
]
