"""Processors to generate code for, and ways to run a case on them."""

import llvmlite.binding as llvm
import pytest

from graphnet.backends import Backend
from graphnet.backends.llvm import NativeExecutable
from graphnet.backends.llvm.target import Target, host_target
from graphnet.backends.memory import Memory

HOST = host_target()
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "", 32, 16)
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32)
NEON = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)


def shaped_like(target):
    """The vectors and tiles of `target`, which LLVM splits or joins to suit this processor."""
    return HOST._replace(vector_bytes=target.vector_bytes, registers=target.registers)


RUNNABLE = [
    pytest.param(HOST, id="host"),
    pytest.param(
        AVX2._replace(triple=HOST.triple),
        id="avx2",
        marks=pytest.mark.skipif(
            not llvm.get_host_cpu_features().get("avx2"), reason="this processor lacks AVX2"
        ),
    ),
    pytest.param(shaped_like(AVX512), id="512-bit"),
    pytest.param(shaped_like(NEON), id="128-bit"),
]


def build(schedule, values, capacity, target=None, threads=1):
    """An executable on copies of `values`: generated code for `target`, or the interpreter."""
    backend = Backend(jit=False, dtype=schedule.dtype)
    arrays = {name: backend.allocate(array) for name, array in values.items()}
    if target is None:
        return backend.build(schedule, arrays, capacity)
    return NativeExecutable(schedule, Memory(schedule, arrays, capacity), threads, target)


def outcome(executable, case):
    """Every result and array after one run."""
    assert executable.run(case.inputs, case.frame)
    results = {f"result {name}": executable.result(name) for name in executable.schedule.results}
    return {name: array.copy() for name, array in (results | executable.memory.arrays).items()}
