"""The processor that code is generated for."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any, NamedTuple

from graphnet.collector import collector_paused
from graphnet.system import hold_across_fork

_llvm_lock = RLock()
hold_across_fork(_llvm_lock)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # of that width

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def gains_by_bfloat16(self) -> bool:
        """Intel's and Arm's instructions for it are no faster than float32's. SSE4a means AMD."""
        return self.has("avx512bf16") and self.has("sse4a")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@contextmanager
def using_llvm() -> Iterator[Any]:
    """Yields llvmlite's binding. A fork waits until the block ends, to find LLVM's locks free."""
    with _llvm_lock:
        import llvmlite.binding as llvm

        yield llvm


@cache
@collector_paused()  # It is what first imports llvmlite.
def host_target() -> Target:
    with using_llvm() as llvm:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        vector_bytes, registers = 64, 32
    elif features.get("avx"):
        vector_bytes, registers = 32, 16
    else:
        vector_bytes, registers = 16, 16 if triple.startswith("x86_64") else 32
    return Target(triple, cpu, features.flatten(), vector_bytes, registers)
