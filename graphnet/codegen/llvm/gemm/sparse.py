"""A product that skips the zeros of fixed weights.

Vectors run along M here, so that one weight that is left still fills a whole FMA:

for each mr rows of A:
    transpose them, into [K, mr]
    for each column of B: sum its nonzero weights, each times its row of the transpose
    transpose the sums back, and run the epilogue on them
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from math import ceil, nan, prod
from operator import add

from graphnet.codegen.llvm.code import I32, I64, POINTER, Integer, Value
from graphnet.codegen.llvm.gemm.division import Division, Range, ThreadShare, divide
from graphnet.codegen.llvm.gemm.fixed import CompressedColumns, FixedSide
from graphnet.codegen.llvm.gemm.packing import pack_across
from graphnet.codegen.llvm.gemm.tile import KRange
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.vectors import for_vectors, horizontal
from graphnet.ir import Dims
from graphnet.ir.primitives.reductions import LONGEST_CHAIN
from graphnet.schedule.nest import Access, Nest, Output

_SUMS = 4  # independent sums, to hide the latency of an FMA
_MAX_VECTORS = 4
_SUM = Output("add", 0, Access(None, ()), 1, False)


@dataclass(frozen=True)
class Sparse:
    nest: Nest
    division: Division
    lanes: int  # 1 if M is 1
    vectors: int
    sizes: Dims  # in scratch: the transposed A, the transposed sums, the sums

    @property
    def mr(self) -> int:
        return self.lanes * self.vectors

    @property
    def ways(self) -> int:
        """How many weights of a column are taken at a time."""
        return max(_SUMS // self.vectors, 1)

    def generate(self, setting: Setting) -> KernelBuilder:
        code = KernelBuilder(setting)
        nest, real, columns = self.nest, code.real, self.nest.extents[-1]
        assert nest.product is not None
        share, pitch = ThreadShare(code, nest, self.division), setting.padded(columns)
        transposed, transposed_sums, sums = code.scratch_parts(self.sizes)
        extents = [depth.extent for depth in nest.product.depths]
        moves = [
            KRange((0, depth.extent), depth.left_stride, self.mr * prod(extents[level + 1 :]))
            for level, depth in enumerate(nest.product.depths)
        ]
        first, last = share.m_range(self.lanes)
        with code.loop(first, last, self.mr) as strip:
            count = code.least(self.mr, last - strip.index)

            def row_of_a(row: Integer) -> Value:
                return share.start(nest.sides[0], share.indices(strip.index + row))

            def sums_of(column: Integer) -> Value:
                return transposed_sums.at(real, column * self.mr)

            pack_across(code, row_of_a, transposed, moves, count, self.lanes)
            with code.loop(0, columns) as column:
                self._sum_column(code, column.index, transposed, sums_of(column.index))
            self._restore_nan(code, transposed, prod(extents), transposed_sums)
            back = [KRange((0, self.mr), 1, pitch)]
            pack_across(code, sums_of, sums, back, columns, self.lanes)
            with code.loop(0, count) as row:
                indices = share.indices(strip.index + row.index)
                share.epilogue(indices, (0, columns), sums.at(real, row.index * pitch))
        return share.sweep.done()

    def packing(self, fixed: FixedSide, setting: Setting) -> CompressedColumns:
        """The kernel that fills this one's last three arguments."""
        return CompressedColumns.of(fixed, self.mr, self.ways)

    def _sum_column(
        self, code: KernelBuilder, column: Integer, transposed: Value, sums: Value
    ) -> None:
        real, vector = code.real, code.real.wide(self.lanes)
        bounds, weight_at = self._column(code, column)
        zeros = [code.constant(vector, 0)] * (self.ways * self.vectors)
        with code.loop(*bounds, self.ways, zeros) as entry:
            terms = []
            for way in range(self.ways):
                offset, weight = weight_at(entry.index + way)
                for start in range(0, self.mr, self.lanes):
                    terms.append((transposed.at(real, offset + start).load(vector), weight))
            pairs = zip(terms, entry.carried, strict=True)
            entry.carried = [x.intrinsic("fmuladd", weight, total) for (x, weight), total in pairs]
        for n in range(self.vectors):
            sums.at(real, n * self.lanes).store(reduce(add, entry.carried[n :: self.vectors]))

    def _restore_nan(self, code: KernelBuilder, transposed: Value, k: int, sums: Value) -> None:
        """Restores the NaN that a skipped zero times NaN or infinity gives in the dense kernel.

        If A holds any such value, each column is summed again. A sum becomes NaN unless each of
        those values in its row has been multiplied by a nonzero weight.
        """
        real, vector, size = code.real, code.real.wide(self.mr), k * self.mr
        zero = code.constant(vector, 0)

        def times_zero(index: Integer, lanes: int) -> list[Value]:
            return [transposed.at(real, index).load(real.wide(lanes)) * 0]

        def not_finite(x: Value) -> Value:
            return (x * 0).differs(0).convert(I32)

        [probe] = for_vectors(code, 0, size, size, times_zero, [_SUM], 2 * code.setting.lanes)
        with code.when(horizontal(_SUM, probe).differs(0)):
            with code.loop(0, size, self.mr, [not_finite(zero)]) as row:
                x = transposed.at(real, row.index).load(vector)
                row.carried = [row.carried[0] + not_finite(x)]
            with code.loop(0, self.nest.extents[-1]) as column:
                bounds, weight_at = self._column(code, column.index)
                with code.loop(*bounds, 1, [zero, *row.carried]) as entry:
                    (offset, weight), (total, unmet) = weight_at(entry.index), entry.carried
                    x = weight.differs(0).select(transposed.at(real, offset).load(vector), zero)
                    entry.carried = [x.intrinsic("fmuladd", weight, total), unmet - not_finite(x)]
                total, unmet = entry.carried
                sums.at(real, column.index * self.mr).store((unmet > 0).select(nan, total))

    def _column(
        self, code: KernelBuilder, column: Integer
    ) -> tuple[Range, Callable[[Integer], tuple[Value, Value]]]:
        """The range of a column's entries, and a function that gives one's offset and weight."""
        extra, real = self.nest.argument_count, code.real
        starts, offsets, values = (code.argument(extra + n).load(POINTER) for n in range(3))
        first, last = (starts.at(I64, column + end).load(I64) for end in (0, 1))

        def weight_at(entry: Integer) -> tuple[Value, Value]:
            offset = offsets.at(I32, entry).load(I32).cast("zext", I64)
            return offset, values.at(real, entry).load(real)

        return (first, last), weight_at


def plan_sparse(nest: Nest, setting: Setting, capacity: int, fixed: FixedSide) -> Sparse | None:
    division, m = divide(nest, setting, capacity, whole_n=True)
    assert nest.product is not None
    k, n = prod(depth.extent for depth in nest.product.depths), nest.extents[-1]
    nonzero = fixed.survey.nonzero
    would_drift = nonzero > 4 * LONGEST_CHAIN * n
    if would_drift or not skipping_pays(nonzero, k, n, m, setting.lanes):
        return None
    lanes = 1 if m == 1 else setting.lanes
    vectors = min(ceil(m / lanes), _MAX_VECTORS)
    mr = lanes * vectors
    sizes = k * mr, n * mr, setting.padded(n) * mr
    return Sparse(nest, division, lanes, vectors, sizes)


def skipping_pays(nonzero: int, k: int, n: int, m: int, lanes: int) -> bool:
    """Compares the cycles that each kernel takes for one row of A, or for a vector of them."""
    if m == 1:  # The dense kernel then waits for memory, at about a vector a cycle.
        return nonzero + k + 8 * n < k * n / lanes
    return 1.4 * nonzero + 4 * k + 8 * n < k * n / 2 * min(m / lanes, 1)
