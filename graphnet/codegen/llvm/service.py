"""The kernels that are no step of a schedule: the batch gather and the guard."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphnet.codegen.llvm.code import F32, F64, I64, POINTER, Integer, Type
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import for_vectors


@dataclass(frozen=True)
class Gather:
    """Copies the frame's rows of a data set (argument 1) to an input (argument 0)."""

    source: np.dtype[Any]
    row_size: int

    @staticmethod
    def can_read(dtype: np.dtype[Any]) -> bool:
        return dtype.isnative and (dtype.kind in "biu" or dtype in (np.float32, np.float64))

    def generate(self, setting: Setting) -> KernelBuilder:
        code, dtype, size = KernelBuilder(setting), self.source, self.row_size
        if dtype.kind == "f":
            stored = F32 if dtype.itemsize == 4 else F64
            conversion = "fpext" if dtype.itemsize == 4 else "fptrunc"
        else:
            stored = Type(f"i{dtype.itemsize * 8}")
            conversion = "sitofp" if dtype.kind == "i" else "uitofp"
        batch, data = (code.argument(number).load(POINTER) for number in range(2))
        order = code.field("order").load(POINTER)
        with code.loop(*code.own_rows()) as row:
            source = data.at(stored, order.at(I64, row.index).load(I64) * size)
            destination = batch.at(code.real, row.index * size)

            def copy(index: Integer, lanes: int) -> None:
                values = source.at(stored, index).load(stored.wide(lanes))
                destination.at(code.real, index).store(values.cast(conversion, code.real))

            for_vectors(code, 0, size, size, copy)
        return code.done()


@dataclass(frozen=True)
class Guard:
    """Records the loss (argument 1), and ends the step unless the guard (argument 0) is 0."""

    def generate(self, setting: Setting) -> KernelBuilder:
        code = KernelBuilder(setting)
        guard, loss = (code.argument(number).load(POINTER).load(code.real) for number in range(2))
        with code.when(code.integer(code.thread).equals(0)):
            code.field("loss").store(loss.cast("fpext", F64))
        code.finish(guard.equals(0))
        return code
