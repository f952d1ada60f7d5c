"""The processor that code is generated for."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any, NamedTuple

from graphnet.collector import collector_paused
from graphnet.system import has_arm_dot_product, hold_across_fork, second_level_cache

_llvm_lock = RLock()
hold_across_fork(_llvm_lock)


class Target(NamedTuple):
    """What the code generator needs to know about a processor."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # the number of vector registers
    cache_bytes: int = 2**20  # the size of one core's second-level cache
    asks_for_bfloat16: bool = False  # A library's target says so, since it names no maker.

    @classmethod
    def of(cls, triple: str, cpu: str, features: str) -> "Target":
        # WebAssembly may run on x86 or Arm, so it assumes x86's smaller number of registers.
        target = cls(triple, cpu, features, 16, 16)
        if target.has("avx512f"):
            return target._replace(vector_bytes=64, registers=32)
        if target.has("avx"):
            return target._replace(vector_bytes=32)
        return target._replace(registers=32) if target.is_arm else target

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def gains_by_bfloat16(self) -> bool:
        """Whether bfloat16 products are faster than float32 ones here.

        They are on AMD's processors, which alone have SSE4a. Intel's and Arm's instructions are
        not.
        """
        return self.has("avx512bf16") and (self.has("sse4a") or self.asks_for_bfloat16)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@contextmanager
def using_llvm() -> Iterator[Any]:
    """Yields llvmlite's binding. A fork waits until the block ends, to find LLVM's locks free."""
    with _llvm_lock:
        import llvmlite.binding as llvm

        yield llvm


@cache
@collector_paused()  # This function is the first to import llvmlite.
def host_target() -> Target:
    with using_llvm() as llvm:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        features = llvm.get_host_cpu_features()
    target = Target.of(triple, cpu, features.flatten())
    if not target.is_arm:
        return target
    # LLVM leaves this feature out of the list that it makes on Linux and macOS.
    if has_arm_dot_product() and not target.has("dotprod"):
        target = target._replace(features=f"{target.features or '+neon'},+dotprod")
    # Arm's cores differ far more in their caches than those of x86, for which blocks are tuned.
    return target._replace(cache_bytes=min(max(second_level_cache() or 2**20, 2**18), 2**21))
