"""Measures how many multiply-adds this processor can do in a second, in each type."""

import ctypes
from dataclasses import dataclass
from functools import reduce
from operator import add
from time import perf_counter

import numpy as np

from graphnet.codegen.llvm.gemm.arithmetic import arithmetic_of
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.library import Recipe, compiled
from graphnet.codegen.llvm.target import host_target

_ITERATIONS = 2**17


@dataclass(frozen=True)
class MultiplyAdds:
    """A kernel of independent dot instructions in registers, which no product can outrun."""

    precision: str

    def generate(self, setting: Setting) -> KernelBuilder:
        code = KernelBuilder(setting)
        word, _, dot, *_ = arithmetic_of(self.precision, code.real, setting.target, True)
        vector, memory = word.wide(setting.lanes), code.argument(0)
        starts = [memory.at(word, n).load(vector) for n in range(_sums(setting))]
        with code.loop(0, _ITERATIONS, carried=starts) as loop:
            # Each total is also a factor, so that no product can be shared or leave the loop.
            loop.carried = [dot(total, starts[0], total) for total in loop.carried]
        memory.store(reduce(add, loop.carried))
        return code.done()


def _sums(setting: Setting) -> int:
    return setting.target.registers * 3 // 4


def peak_rate(dtype: str, threads: int, laps: int = 50) -> float:
    """Multiply-adds a second of so many threads together, each in its median lap."""
    from concurrent.futures import ThreadPoolExecutor  # It imports `logging`, which is slow.

    itemsize = {"int8": 1, "bfloat16": 2, "float32": 4, "float64": 8}[dtype]
    setting = Setting(host_target(), max(itemsize, 4), 1)
    [code] = compiled([Recipe(MultiplyAdds(dtype if itemsize < 4 else "float"), setting)]).values()
    kernel = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(code.address)

    def usual_lap(_: int) -> float:
        memory, times = np.zeros(64), []
        for _ in range(laps):
            start = perf_counter()
            kernel(memory.ctypes.data)
            times.append(perf_counter() - start)
        return float(np.median(times))

    work = _ITERATIONS * _sums(setting) * setting.target.vector_bytes / itemsize
    with ThreadPoolExecutor(threads) as pool:
        return sum(work / seconds for seconds in pool.map(usual_lap, range(threads)))
