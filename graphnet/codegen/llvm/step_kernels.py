"""The kernels that are not in the schedule: the batch gather, the guard and the loop."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from graphnet.codegen.llvm.code import F32, F64, I64, POINTER, Integer, Type
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import for_vectors


@dataclass(frozen=True)
class Gather:
    """Copies the step's rows from a data set (argument 1) to an input (argument 0).

    Argument 2 holds the row numbers, in the epoch's order.
    """

    source: np.dtype[Any]
    target: np.dtype[Any]
    row_size: int
    lead: str = "rows"
    start: str | None = None  # For tokens, the count that takes the place of the step's `start`.

    @staticmethod
    def can_read(dtype: np.dtype[Any]) -> bool:
        return dtype.isnative and (dtype.kind in "biu" or dtype in (np.float32, np.float64))

    def generate(self, setting: Setting) -> KernelBuilder:
        code, size = KernelBuilder(setting), self.row_size
        stored, wanted = type_in_memory(self.source), type_in_memory(self.target)
        batch, data, order = (code.argument(number).load(POINTER) for number in range(3))
        order = order.at(I64, code.rows(self.start) if self.start else code.runtime("start"))
        with code.loop(*code.own_rows(self.lead)) as row:
            source = data.at(stored, order.at(I64, row.index).load(I64) * size)
            destination = batch.at(wanted, row.index * size)

            def copy(index: Integer, lanes: int) -> None:
                values = source.at(stored, index).load(stored.wide(lanes))
                values = values.differs(0) if self.target.kind == "b" else values
                destination.at(wanted, index).store(values.convert(wanted))

            for_vectors(code, 0, size, size, copy)
        return code.done()


@dataclass(frozen=True)
class Guard:
    """Ends the run unless the guard (argument 0) is 0."""

    records_loss: bool  # whether it copies the loss (argument 1) to the step's record

    def generate(self, setting: Setting) -> KernelBuilder:
        code = KernelBuilder(setting)
        if self.records_loss:
            with code.when(code.integer(code.thread).equals(0)):
                loss = code.argument(1).load(POINTER).load(code.real)
                code.field("loss").store(loss.cast("fpext", F64))
        code.finish(code.argument(0).load(POINTER).load(code.real).equals(0))
        return code


@dataclass(frozen=True)
class Repeat:
    """Calls a loop's kernels in each iteration. Threads keep their rows, so none has to wait.

    Its arguments are the loop's length, the kernels, their arguments, and the strides of those
    arguments that advance with each iteration.
    """

    argument_counts: tuple[int, ...]  # of each kernel
    moving: tuple[int, ...]  # the positions of the arguments that advance
    count: str | None  # the run-time count that takes the place of the length
    reverse: bool

    def generate(self, setting: Setting) -> KernelBuilder:
        code = KernelBuilder(setting)
        *starts, total = accumulate(self.argument_counts, initial=0)
        given = code.argument(1 + len(starts))
        table, strides = code.emit(POINTER, f"alloca i64, i64 {total}"), given.at(I64, total)
        with code.loop(0, total) as each:
            table.at(I64, each.index).store(given.at(I64, each.index).load(I64))
        length = code.rows(self.count) if self.count else code.argument(0).load(I64)
        with code.loop(0, length) as iteration:
            index = length - 1 - iteration.index if self.reverse else iteration.index
            for number, at in enumerate(self.moving):
                moved = strides.at(I64, number).load(I64) * index
                table.at(I64, at).store(given.at(I64, at).load(I64) + moved)
            for number, start in enumerate(starts):
                code.call_kernel(code.argument(1 + number).load(POINTER), table.at(I64, start))
        return code.done()


def type_in_memory(dtype: np.dtype[Any]) -> Type:
    if dtype.kind == "f":
        return F32 if dtype.itemsize == 4 else F64
    return Type(f"i{dtype.itemsize * 8}", unsigned=dtype.kind != "i")
