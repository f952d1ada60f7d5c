"""Binds launches to device memory, and replays them as CUDA graphs."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from graphnet.codegen.cuda.elementwise import COMPILER_OPTIONS, THREADS
from graphnet.codegen.cuda.packing import Repeat
from graphnet.codegen.cuda.plan import CudaPlan, Launches
from graphnet.codegen.cuda.products import Gemm
from graphnet.codegen.cuda.records import STATE
from graphnet.codegen.cuda.source import GlobalFunction, Source
from graphnet.codegen.cuda.task import Argument
from graphnet.ir import Array, Loop
from graphnet.runtime.arguments import ArgumentTable
from graphnet.runtime.cuda.blas import Blas
from graphnet.runtime.memory import Memory
from graphnet.schedule.memory import Block
from graphnet.schedule.plan import Address

Call = Callable[[int, int], None]  # takes the number of rows and the loop's index

_MOST_GRAPHS = 8  # that one segment keeps


class Launcher:
    """Binds launches to memory. It keeps all that they point to alive, which a graph does not."""

    def __init__(self, plan: CudaPlan, memory: Memory, tf32: bool):
        self.cupy, self._plan, self._memory = memory.xp, plan, memory
        self.state = self.cupy.zeros(STATE.itemsize // 8, np.int64)
        self._blas = Blas(self.cupy, memory.dtype, tf32) if plan.has_products else None

    def bind(self, segments: Sequence[Launches]) -> list["Replay"]:
        """Compiles one module for all of the segments, and returns a `Replay` for each."""
        source = Source(self._memory.dtype)
        for launch in (launch for segment in segments for launch in segment):
            for each in launch.launches if isinstance(launch, Repeat) else [launch]:
                if isinstance(each, list):
                    source.add(each)
        module = self.cupy.RawModule(code=source.text(), options=COMPILER_OPTIONS)
        return [Replay(self, *self._bound(segment, source, module)) for segment in segments]

    def issue(self, calls: Sequence[Call], rows: int) -> None:
        """Queues the calls on the current stream."""
        with self._blas.on_current_stream() if self._blas else nullcontext():
            for call in calls:
                call(rows, 0)

    def _bound(
        self, launches: Launches, source: Source, module: Any, iterations: int = 1
    ) -> tuple[list[Call], ArgumentTable, Array]:
        """Returns the calls, their argument table, and that table on the device.

        On the device it has one row for each of `iterations`.
        """
        kernels = {at: source.add(x) for at, x in enumerate(launches) if isinstance(x, list)}
        arguments = [self._plan.resolved(x) for each in kernels.values() for x in each.arguments]
        table = ArgumentTable(arguments, self._memory.address)
        on_device = self.cupy.asarray(table.values + np.outer(range(iterations), table.strides))
        rest = on_device  # the columns of the kernels that are still to be bound
        calls: list[Call] = []
        for at, launch in enumerate(launches):
            if isinstance(launch, Repeat):
                body, _, _ = self._bound(launch.launches, source, module, launch.loop.length)
                calls.append(partial(self._repeat, launch.loop, body))
            elif isinstance(launch, Gemm):
                for argument in launch.reads + launch.writes:
                    # This allocates the block now, which must not happen during a capture.
                    self._address(0, argument)
                calls.append(partial(self._multiply, launch))
            else:
                calls.append(self._kernel_call(module, kernels[at], rest))
                rest = rest[:, len(kernels[at].arguments) :]
        return calls, table, on_device

    def _kernel_call(self, module: Any, kernel: GlobalFunction, table: Array) -> Call:
        function, grid, state = module.get_function(kernel.name), (kernel.blocks,), self.state
        return lambda rows, iteration: function(grid, (THREADS,), (table[iteration], state))

    def _repeat(self, loop: Loop, body: Sequence[Call], rows: int, _: int) -> None:
        for iteration in self._memory.iterations(loop):
            for call in body:
                call(rows, iteration)

    def _multiply(self, gemm: Gemm, rows: int, iteration: int) -> None:
        sizes = [size * rows if at == gemm.by_rows else size for at, size in enumerate(gemm.sizes)]
        if all(sizes):
            assert self._blas is not None
            self._blas.multiply(gemm, sizes, partial(self._address, iteration))
        elif all(sizes[:-1]):  # K is 0, for which cuBLAS need not write the result.
            self._memory.elements(self._plan.buffer_of(gemm.result.buffer)).fill(0)

    def _address(self, iteration: int, argument: Argument) -> int:
        found = self._plan.resolved(argument)
        assert isinstance(found, Address)
        return self._memory.address(found.block) + found.offset + iteration * found.stride


class Replay:
    """Runs one segment's calls, as a CUDA graph for each number of rows.

    The first run with that many rows issues the calls directly. That warms cuBLAS up, and a size
    that occurs only once costs no graph. Rows of different lengths are padded, so they share a
    graph.
    """

    def __init__(
        self, launcher: Launcher, calls: Sequence[Call], table: ArgumentTable, on_device: Array
    ):
        self._launcher, self._calls = launcher, calls
        self._table, self._on_device = table, on_device
        # By the rows, with the most recently used last. None means that they were seen just once.
        self._graphs: dict[int, Any] = {}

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
        """Queues the calls directly, with no graph."""
        self._launcher.issue(self._calls, rows)

    def set_data(self, arrays: dict[Block, Array]) -> None:
        """Points the kernels to the caller's data in these arrays. The graphs stay valid."""
        for block, array in arrays.items():
            self._table.move(block, array.data.ptr)
        self._on_device.set(self._table.values)

    def _capture(self, rows: int) -> Any:
        """Records the calls on a new stream, because the default stream cannot be captured."""
        with self._launcher.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                self.issue(rows)
            finally:
                graph = stream.end_capture()
        return graph
