"""Binds launches to device memory, and replays them as CUDA graphs."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from graphnet.codegen.cuda.elementwise import COMPILER_OPTIONS, THREADS
from graphnet.codegen.cuda.plan import Launch
from graphnet.codegen.cuda.products import Gemm
from graphnet.codegen.cuda.records import STATE
from graphnet.codegen.cuda.source import GlobalFunction, Source
from graphnet.codegen.cuda.task import Argument, Scratch
from graphnet.ir import Array
from graphnet.runtime.cuda.blas import Blas
from graphnet.runtime.memory import Memory
from graphnet.schedule.nesting import Pointer

Call = Callable[[int], None]  # queues work for that many rows on the current stream

_MOST_GRAPHS = 8  # for one replay


class Launcher:
    """A graph keeps nothing alive, so this and its calls hold all that they point to."""

    def __init__(self, memory: Memory, launches: Sequence[Launch], tf32: bool):
        self.cupy, self._memory = memory.xp, memory
        self.state = self.cupy.zeros(STATE.itemsize // 8, np.int64)
        self._scratch = {
            name: self.cupy.empty(size, memory.dtype)
            for name, size in _scratch_sizes(launches).items()
        }
        has_products = any(isinstance(launch, Gemm) for launch in launches)
        self._blas = Blas(self.cupy, memory.dtype, tf32) if has_products else None

    def compile(self, source: Source) -> Any:
        return self.cupy.RawModule(code=source.text(), options=COMPILER_OPTIONS)

    def bind(self, module: Any, launches: Sequence[Launch]) -> list[Call]:
        kernels = [launch for launch in launches if isinstance(launch, GlobalFunction)]
        table = self.cupy.asarray(self.addresses([x for k in kernels for x in k.arguments]))
        calls: list[Call] = []
        for launch in launches:
            if isinstance(launch, Gemm):
                calls.append(partial(self._multiply, launch))
                continue
            calls.append(self.kernel_call(module, launch, table))
            table = table[len(launch.arguments) :]
        return calls

    def kernel_call(self, module: Any, kernel: GlobalFunction, table: Array) -> Call:
        function, arguments = module.get_function(kernel.name), (table, self.state)
        return lambda rows: function((kernel.blocks,), (THREADS,), arguments)

    def addresses(self, arguments: Sequence[Argument]) -> Array:
        return np.array([self._address(argument) for argument in arguments], np.int64)

    def issue(self, calls: Sequence[Call], rows: int) -> None:
        with self._blas.on_current_stream() if self._blas else nullcontext():
            for call in calls:
                call(rows)

    def _multiply(self, gemm: Gemm, rows: int) -> None:
        sizes = [size * rows if at == gemm.by_rows else size for at, size in enumerate(gemm.sizes)]
        if all(sizes):
            assert self._blas is not None
            self._blas.multiply(gemm, sizes, self._address)
        elif all(sizes[:-1]):  # A sum of no terms, for which cuBLAS promises nothing.
            self._buffer(gemm.result.buffer).fill(0)

    def _address(self, argument: Argument) -> int:
        if isinstance(argument, int):
            return argument
        offset = argument.offset if isinstance(argument, Pointer) else 0
        return int(self._buffer(argument).data.ptr + offset * self._memory.dtype.itemsize)

    def _buffer(self, argument: Argument) -> Array:
        if isinstance(argument, Scratch):
            return self._scratch[argument.name]
        assert isinstance(argument, Pointer)
        buffer = argument.buffer
        return (
            self._memory.arrays[buffer] if isinstance(buffer, str) else self._memory.buffer(buffer)
        )


class Replay:
    """Calls that become a graph for each number of rows, since that fixes the products' sizes.

    The first time, they run directly. That warms cuBLAS up, and a size seen once costs no graph.
    """

    def __init__(self, launcher: Launcher, calls: Sequence[Call]):
        self._launcher, self.calls = launcher, calls
        self._graphs: dict[int, Any] = {}  # the most recently used last; None if seen just once

    def __call__(self, rows: int) -> None:
        if rows in self._graphs:
            graph = self._graphs[rows] = self._graphs.pop(rows) or self._capture(rows)
            graph.launch()
            return
        self._launcher.issue(self.calls, rows)
        self._graphs[rows] = None
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]

    def _capture(self, rows: int) -> Any:
        """On a stream of its own, because the default one cannot be captured."""
        with self._launcher.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                self._launcher.issue(self.calls, rows)
            finally:
                graph = stream.end_capture()
        return graph


def _scratch_sizes(launches: Sequence[Launch]) -> dict[str | int, int]:
    sizes: dict[str | int, int] = {}
    for launch in launches:
        used = (
            launch.arguments if isinstance(launch, GlobalFunction) else launch.reads + launch.writes
        )
        for argument in used:
            if isinstance(argument, Scratch):
                sizes[argument.name] = max(argument.size, sizes.get(argument.name, 0))
    return sizes
