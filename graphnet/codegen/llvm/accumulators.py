"""Where a kernel keeps its sums and maxima until it ends.

A single total, or one short row of totals, stays in registers: in memory, each addition would wait
for the store of the one before. Other totals accumulate in the output itself. A long float32 sum
accumulates in scratch as float64 instead, and its registers are added to that after each block of
terms.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from graphnet.codegen.llvm.code import F64, Integer, Type, Value
from graphnet.codegen.llvm.kernel import KernelBuilder
from graphnet.codegen.llvm.vectors import combined, for_vectors, horizontal, starting
from graphnet.schedule.nest import Access, Nest, Output

BLOCK = 512  # how many terms of a long sum each lane adds before it is flushed


def long_sum_sizes(nest: Nest) -> list[int]:
    """The scratch that each long sum needs. A float64 counts as two float32."""
    return [2 * output.float64_size for output in nest.long_sums.values()]


def combine_into(place: Value, output: Output, value: Value, stride: int = 1) -> None:
    if output.combine != "store":
        value = combined(output, place.load(value.type, stride), value)
    place.store(value, stride)


class Accumulators:
    """A kernel's accumulators. Create this before any loop, since loops carry its registers."""

    def __init__(
        self, code: KernelBuilder, nest: Nest, lanes: int, pointer: Callable[[Access], Value]
    ):
        self._code, self._nest, self._lanes, self._pointer = code, nest, lanes, pointer
        parts = code.scratch_parts(long_sum_sizes(nest))
        self._float64 = dict(zip(nest.long_sums, parts, strict=True))
        self._rows: tuple[Integer, Integer] = 0, 0
        self._registers = [(x, column) for x in nest.accumulators for column in self._columns(x)]
        self._blocked = [(x, column) for x, column in self._registers if x.float64_size]
        code.running = {key: starting(code, key[0], lanes) for key in self._registers}
        if self._blocked:
            code.running["rows"] = code.integer(0)

    def memory_of(self, output: Output) -> tuple[Value, Type]:
        """The start of the buffer that takes an output's values, and their type there."""
        if start := self._float64.get(output.access.argument):
            return start, F64
        return self._start_of(output), self._code.type_of(output.dtype)

    def clear(self, first_row: Integer, last_row: Integer) -> None:
        """A thread clears its own rows of a batch, and its own copy of anything else."""

        def clear(output: Output, index: Integer, lanes: int) -> None:
            start, type = self.memory_of(output)
            start.at(type, index).store(starting(self._code, output, lanes).convert(type))

        self._rows = first_row, last_row
        self._for_elements({x.access.argument: x for x in self._nest.accumulators}.values(), clear)

    def is_in_register(self, output: Output, column: Integer) -> bool:
        return (output, column) in self._registers

    def add(self, output: Output, column: Integer, value: Value) -> None:
        running = self._code.running
        running[output, column] = combined(output, running[output, column], value)

    def count_row(self) -> None:
        """Counts one run of the innermost loop, and flushes the long sums after each block."""
        if self._blocked:
            rows = self._code.running["rows"] = self._code.running["rows"] + 1
            with self._code.when((rows % BLOCK).equals(0)):
                self._flush(self._blocked)

    def finish(self) -> None:
        def narrow(output: Output, index: Integer, lanes: int) -> None:
            totals = self.memory_of(output)[0].at(F64, index).load(F64.wide(lanes))
            self._start_of(output).at(self._code.real, index).store(totals.convert(self._code.real))

        self._flush(self._registers)
        self._for_elements(self._nest.long_sums.values(), narrow)

    def _flush(self, registers: Iterable[tuple[Output, int]]) -> None:
        for output, column in registers:
            total = self._code.running[output, column]
            if output.access.strides[-1] == 0:
                total = horizontal(output, total)
            elif (lanes := self._nest.extents[-1] - column) < self._lanes:
                total = total.shuffle(total, range(lanes)) if lanes > 1 else total.scalars()[0]
            start, type = self.memory_of(output)
            combine_into(start.at(type, output.access.offset + column), output, total.convert(type))
            self._code.running[output, column] = starting(self._code, output, self._lanes)

    def _for_elements(
        self, outputs: Iterable[Output], body: Callable[[Output, Integer, int], None]
    ) -> None:
        for output in outputs:
            size, (first, last) = output.row_size, self._rows
            if output.batched:
                for_vectors(self._code, first * size, last * size, None, partial(body, output))
            else:
                for_vectors(self._code, 0, size, size, partial(body, output))

    def _start_of(self, output: Output) -> Value:
        return self._pointer(output.access._replace(offset=0))

    def _columns(self, output: Output) -> Sequence[int]:
        """The first column of each vector of `output` that stays in a register."""
        *outer, last = output.access.strides
        if not outer or any(outer) or output.access.lookup:
            return ()
        extent = self._nest.extents[-1] if last else 1
        return range(0, extent, self._lanes) if extent < 2 * self._lanes and last in (0, 1) else ()
