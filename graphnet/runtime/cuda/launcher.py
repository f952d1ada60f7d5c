"""Binds launches to device memory, and replays them as CUDA graphs."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from graphnet.codegen.cuda.elementwise import COMPILER_OPTIONS, THREADS
from graphnet.codegen.cuda.plan import CudaPlan, Launches
from graphnet.codegen.cuda.products import Gemm
from graphnet.codegen.cuda.records import STATE
from graphnet.codegen.cuda.source import GlobalFunction, Source
from graphnet.codegen.cuda.task import Argument
from graphnet.ir import Array
from graphnet.runtime.arguments import ArgumentTable
from graphnet.runtime.cuda.blas import Blas
from graphnet.runtime.memory import Memory
from graphnet.schedule.memory import Block

Call = Callable[[int], None]  # queues work for that many rows on the current stream

_MOST_GRAPHS = 8  # for one replay


class Launcher:
    """A graph keeps nothing alive, so this and its replays hold all that they point to."""

    def __init__(self, plan: CudaPlan, memory: Memory, tf32: bool):
        self.cupy, self._plan, self._memory = memory.xp, plan, memory
        self.state = self.cupy.zeros(STATE.itemsize // 8, np.int64)
        self._blas = Blas(self.cupy, memory.dtype, tf32) if plan.has_products else None

    def bind(self, segments: Sequence[Launches]) -> list["Replay"]:
        """Compiles one module for all of the segments."""
        source = Source(self._memory.dtype)
        named = [[x if isinstance(x, Gemm) else source.add(x) for x in each] for each in segments]
        module = self.cupy.RawModule(code=source.text(), options=COMPILER_OPTIONS)
        return [self._replay(module, launches) for launches in named]

    def issue(self, calls: Sequence[Call], rows: int) -> None:
        with self._blas.on_current_stream() if self._blas else nullcontext():
            for call in calls:
                call(rows)

    def _replay(self, module: Any, launches: Sequence[GlobalFunction | Gemm]) -> "Replay":
        kernels = (launch for launch in launches if isinstance(launch, GlobalFunction))
        arguments = [self._plan.resolved(x) for kernel in kernels for x in kernel.arguments]
        table = ArgumentTable(arguments, self._memory.address)
        rest = on_device = self.cupy.asarray(table.values[0])
        calls: list[Call] = []
        for launch in launches:
            if isinstance(launch, Gemm):
                for argument in launch.reads + launch.writes:
                    self._address(argument)  # This allocates, which a capture must not.
                calls.append(partial(self._multiply, launch))
            else:
                calls.append(self._kernel_call(module, launch, rest))
                rest = rest[len(launch.arguments) :]
        return Replay(self, calls, table, on_device)

    def _kernel_call(self, module: Any, kernel: GlobalFunction, table: Array) -> Call:
        function, arguments = module.get_function(kernel.name), (table, self.state)
        return lambda rows: function((kernel.blocks,), (THREADS,), arguments)

    def _multiply(self, gemm: Gemm, rows: int) -> None:
        sizes = [size * rows if at == gemm.by_rows else size for at, size in enumerate(gemm.sizes)]
        if all(sizes):
            assert self._blas is not None
            self._blas.multiply(gemm, sizes, self._address)
        elif all(sizes[:-1]):  # A sum of no terms, for which cuBLAS promises nothing.
            self._memory.elements(self._plan.buffer_of(gemm.result.buffer)).fill(0)

    def _address(self, argument: Argument) -> int:
        found = self._plan.resolved(argument)
        return found if isinstance(found, int) else self._memory.address(found.block) + found.offset


class Replay:
    """Calls that become a graph for each number of rows, since that fixes the products' sizes.

    The first time, they run directly. That warms cuBLAS up, and a size seen once costs no graph.
    """

    def __init__(
        self, launcher: Launcher, calls: Sequence[Call], table: ArgumentTable, on_device: Array
    ):
        self._launcher, self._calls = launcher, calls
        self._table, self._on_device = table, on_device
        self._graphs: dict[int, Any] = {}  # the most recently used last; None if seen just once

    def __call__(self, rows: int) -> None:
        if rows in self._graphs:
            graph = self._graphs[rows] = self._graphs.pop(rows) or self._capture(rows)
            graph.launch()
            return
        self.issue(rows)
        self._graphs[rows] = None
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]

    def issue(self, rows: int) -> None:
        """Runs the calls with no graph."""
        self._launcher.issue(self._calls, rows)

    def move(self, arrays: dict[Block, Array]) -> None:
        """Has the kernels find the caller's data in these arrays. Graphs stay valid."""
        for block, array in arrays.items():
            self._table.move(block, array.data.ptr)
        self._on_device.set(self._table.values[0])

    def _capture(self, rows: int) -> Any:
        """On a stream of its own, because the default one cannot be captured."""
        with self._launcher.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                self.issue(rows)
            finally:
                graph = stream.end_capture()
        return graph
