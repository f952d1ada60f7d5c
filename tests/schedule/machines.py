"""The machines that run the schedule tests: processors, an emulated GPU, and a real one."""

from contextlib import nullcontext
from typing import NamedTuple

import pytest

import graphnet as gn
from graphnet.codegen.llvm.target import Target, host_target
from graphnet.runtime import Backend, on_host
from graphnet.runtime.cpu import NativeExecutable
from graphnet.runtime.memory import Memory
from tests.cuda.emulation import emulated_gpu

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "", 32, 16)
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32)
NEON = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)


class Machine(NamedTuple):
    name: str
    backend: str = "numpy"
    jit: bool = True
    threads: int = 1
    vectors: Target | None = None  # whose vectors and tiles to use, if not this processor's
    is_emulated: bool = False
    is_eager: bool = False  # whether a GPU sends even tiny products to cuBLAS, and splits sums

    def ready(self):
        """A context in which to use this machine. It skips the test if the machine is missing."""
        if self.is_emulated:
            return emulated_gpu()
        if self.vectors is AVX2:
            from llvmlite.binding import get_host_cpu_features

            if not get_host_cpu_features().get("avx2"):
                pytest.skip("this processor lacks AVX2")
        try:
            Backend(self.backend)
        except gn.BackendError as error:
            pytest.skip(str(error))
        return nullcontext()

    def with_threads(self, threads):
        return self._replace(name=f"{self.name}-{threads}", threads=threads)

    def compile(self, spec, **options):
        return gn.compile(spec, backend=self.backend, jit=self.jit, threads=self.threads, **options)

    def build(self, schedule, values, capacity):
        """An executable on copies of `values`."""
        backend = Backend(self.backend, self.jit, schedule.dtype, self.threads)
        arrays = {name: backend.allocate(array) for name, array in values.items()}
        if self.vectors is None:
            return backend.build(schedule, arrays, capacity)
        memory = Memory(schedule, arrays, capacity)
        return NativeExecutable(schedule, memory, self.threads, self._target())

    def _target(self):
        host, vectors = host_target(), self.vectors
        if vectors is AVX2:
            return AVX2._replace(triple=host.triple)
        # LLVM splits or joins the vectors to suit this processor.
        return host._replace(vector_bytes=vectors.vector_bytes, registers=vectors.registers)


INTERPRETER = Machine("interpreter", jit=False)
HOST = Machine("host")
WIDE, NARROW = Machine("512-bit", vectors=AVX512), Machine("128-bit", vectors=NEON)
PROCESSORS = [HOST, Machine("avx2", vectors=AVX2), WIDE, NARROW]

EMULATED = Machine("emulated", "cupy", is_emulated=True)
GPUS = [EMULATED, Machine("gpu", "cupy")]
EAGER_GPUS = [gpu._replace(name=f"{gpu.name}-eager", is_eager=True) for gpu in GPUS]
GPU_INTERPRETERS = [gpu._replace(name=f"{gpu.name}-interpreter", jit=False) for gpu in GPUS]


def on(*machines):
    """Runs a test on each machine, which it gets as the fixture `machine`."""

    def case(machine):
        is_real_gpu = machine.backend == "cupy" and not machine.is_emulated
        return pytest.param(machine, id=machine.name, marks=[pytest.mark.gpu] * is_real_gpu)

    return pytest.mark.parametrize("machine", list(map(case, machines)), indirect=True)


def outcome(executable, case):
    """Every result and array after one run."""
    assert executable.run(case.inputs, case.params)
    results = {f"result {name}": executable.result(name) for name in executable.schedule.results}
    return {name: on_host(x).copy() for name, x in (results | executable.memory.arrays).items()}
