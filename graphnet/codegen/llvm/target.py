"""The processor that code is generated for."""

from functools import cache
from typing import NamedTuple

from graphnet.system import hold_across_fork


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # of that width

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


@cache
def host_target() -> Target:
    import llvmlite.binding as llvm

    hold_across_fork(llvm.ffi.lib._lock)  # llvmlite takes this around every call into LLVM.
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if features.get("avx512f"):
        vector_bytes, registers = 64, 32
    elif features.get("avx"):
        vector_bytes, registers = 32, 16
    else:
        vector_bytes, registers = 16, 16 if triple.startswith("x86_64") else 32
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), vector_bytes, registers)
