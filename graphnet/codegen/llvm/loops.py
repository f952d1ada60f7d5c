"""A kernel with no product: elementwise work and reductions. Threads divide its first loop."""

from dataclasses import dataclass
from math import prod
from typing import ClassVar

from graphnet.codegen.llvm.code import I64
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.sweep import Sweep
from graphnet.codegen.llvm.unrolling import with_window_unrolled
from graphnet.ir import Dims
from graphnet.schedule.nest import Nest, Output

_LONG_ROW = 1024  # elements


@dataclass(frozen=True)
class Loops:
    nest: Nest
    by_rows: bool = False  # whether each thread takes the same rows as in other kernels
    sizes: ClassVar[Dims] = ()  # in scratch

    @classmethod
    def of(cls, nest: Nest, cuts_rows: bool = False) -> "Loops":
        """Plans a nest's kernel.

        With `cuts_rows`, threads divide each row if they can, which suits a few long rows. A single
        loop takes its length as an argument, so that arrays of all sizes share a kernel.
        """
        is_single = not nest.batched and len(nest.extents) == 1 and nest.extents[0] > 1
        if not is_single or any(output.row_size > 1 for output in nest.accumulators):
            nest = with_window_unrolled(nest)
            can_cut = all(_is_cut_with_first_loop(nest, x) for x in nest.accumulators if x.batched)
            return cls(nest, by_rows=nest.batched and not (cuts_rows and can_cut))
        outputs = tuple(output._replace(row_size=1) for output in nest.outputs)
        return cls(nest._replace(extents=(0,), outputs=outputs))

    @property
    def takes_length(self) -> bool:
        return self.nest.extents == (0,)

    def generate(self, setting: Setting) -> KernelBuilder:
        code, nest = KernelBuilder(setting), self.nest
        if nest.batched and not self.by_rows:
            return self._cutting_rows(code)
        # Other cores have read the weights, so each store of an update must wait for its line.
        sweep = Sweep(code, nest, prefetches_stores=self.takes_length and setting.team > 1)
        first = nest.extents[0]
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

    def _cutting_rows(self, code: KernelBuilder) -> KernelBuilder:
        """Generates a kernel whose threads share each row.

        The accumulators then treat each index of the first loop as a row.
        """
        nest, setting = self.nest, code.setting
        outputs = (
            x._replace(row_size=x.access.strides[0]) if x.batched else x for x in nest.outputs
        )
        sweep = Sweep(code, nest._replace(outputs=tuple(outputs)))
        rows, (first, *others) = code.rows(nest.lead), nest.extents
        if first > 1 or not others:
            own = code.share(
                rows * first, code.thread, setting.team, 1 if others else setting.padded(1)
            )
            sweep.clear_accumulators(*own)
            sweep.loops(sweep.outermost, *own)
            return sweep.done()
        own = code.share(
            others[0], code.thread, setting.team, 1 if others[1:] else setting.padded(1)
        )
        sweep.clear_accumulators(0, 0)
        with code.loop(0, rows) as row:
            sweep.loops(sweep.inside(sweep.outermost, row.index), *own)
        return sweep.done()


def _is_cut_with_first_loop(nest: Nest, output: Output) -> bool:
    """Whether each index of the first loop has a part of the output to itself."""
    (first, *extents), (step, *strides), access = nest.extents, output.access.strides, output.access
    reach = sum((extent - 1) * abs(stride) for extent, stride in zip(extents, strides, strict=True))
    is_plain = access.lookup is None and access.offset == 0
    return is_plain and first > 1 and first * step == output.row_size and reach < step
