"""The kernels that are not in the schedule: the batch gather and the guard."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphnet.codegen.llvm.code import F32, F64, I64, POINTER, Integer, Type
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import for_vectors


@dataclass(frozen=True)
class Gather:
    """Copies the step's rows of a data set (argument 1) to an input (argument 0).

    The order (argument 2) holds their numbers.
    """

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
        batch, data, order = (code.argument(number).load(POINTER) for number in range(3))
        order = order.at(I64, code.runtime("start"))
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
    """Ends the run unless the guard (argument 0) is 0."""

    records_loss: bool  # which is argument 1

    def generate(self, setting: Setting) -> KernelBuilder:
        code = KernelBuilder(setting)
        if self.records_loss:
            with code.when(code.integer(code.thread).equals(0)):
                loss = code.argument(1).load(POINTER).load(code.real)
                code.field("loss").store(loss.cast("fpext", F64))
        code.finish(code.argument(0).load(POINTER).load(code.real).equals(0))
        return code
