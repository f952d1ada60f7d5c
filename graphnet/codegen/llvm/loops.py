"""A kernel with no product: elementwise work and reductions. Threads divide its first loop."""

from dataclasses import dataclass
from math import prod
from typing import ClassVar

from graphnet.codegen.llvm.code import I64
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.sweep import Sweep
from graphnet.codegen.llvm.unrolling import with_window_unrolled
from graphnet.ir import Dims
from graphnet.schedule.nest import Nest

_LONG_ROW = 1024  # elements


@dataclass(frozen=True)
class Loops:
    nest: Nest
    sizes: ClassVar[Dims] = ()  # in scratch

    @classmethod
    def of(cls, nest: Nest) -> "Loops":
        """A single loop takes its length as an argument, so arrays of all sizes share a kernel."""
        is_single = not nest.batched and len(nest.extents) == 1 and nest.extents[0] > 1
        if not is_single or any(output.row_size > 1 for output in nest.accumulators):
            return cls(with_window_unrolled(nest))
        outputs = tuple(output._replace(row_size=1) for output in nest.outputs)
        return cls(nest._replace(extents=(0,), outputs=outputs))

    @property
    def takes_length(self) -> bool:
        return self.nest.extents == (0,)

    def generate(self, setting: Setting) -> KernelBuilder:
        code, nest = KernelBuilder(setting), self.nest
        sweep, first = Sweep(code, nest), nest.extents[0]
        if not nest.batched:
            length = code.argument(nest.argument_count).load(I64) if self.takes_length else first
            unit = setting.padded(1) if len(nest.extents) == 1 else 1
            sweep.clear_accumulators(0, 0)
            sweep.loops(sweep.outermost, *code.share(length, code.thread, setting.team, unit))
            return sweep.done()

        start, stop = code.own_rows(nest.lead)
        is_rowwise = all(x.batched for x in nest.accumulators) and not nest.long_sums
        if prod(nest.extents) >= _LONG_ROW and is_rowwise:
            with code.loop(start, stop) as row:  # A row that was just cleared is still in cache.
                sweep.clear_accumulators(row.index, row.index + 1)
                sweep.loops(sweep.outermost, row.index * first, (row.index + 1) * first)
        else:
            sweep.clear_accumulators(start, stop)
            sweep.loops(sweep.outermost, start * first, stop * first)
        return sweep.done()
