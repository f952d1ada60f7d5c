"""A product that skips the zeros of fixed weights.

Vectors run along M here, so that one weight that is left still fills a whole FMA:

for each mr rows of A:
    transpose them, into [K, mr]
    for each column of B: sum its nonzero weights, each times its row of the transpose
    transpose the sums back, and run the epilogue on them
"""

from dataclasses import dataclass
from functools import reduce
from math import ceil, prod
from operator import add

from graphnet.codegen.llvm.code import I32, I64, POINTER, Integer, Value
from graphnet.codegen.llvm.gemm.division import Division, ThreadShare, divide
from graphnet.codegen.llvm.gemm.fixed import CompressedColumns, FixedSide
from graphnet.codegen.llvm.gemm.packing import pack_across
from graphnet.codegen.llvm.gemm.tile import KRange
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.ir import Dims
from graphnet.schedule.nest import Nest

_SUMS = 4  # independent ones, to hide the latency of an FMA
_MAX_VECTORS = 4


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
        extra = self.nest.argument_count
        starts, offsets, values = (code.argument(extra + n).load(POINTER) for n in range(3))
        bounds = (starts.at(I64, column + end).load(I64) for end in (0, 1))
        zeros = [code.constant(vector, 0)] * (self.ways * self.vectors)
        with code.loop(next(bounds), next(bounds), self.ways, zeros) as entry:
            terms = []
            for way in range(self.ways):
                offset = offsets.at(I32, entry.index + way).load(I32).cast("zext", I64)
                weight = values.at(real, entry.index + way).load(real)
                for start in range(0, self.mr, self.lanes):
                    terms.append((transposed.at(real, offset + start).load(vector), weight))
            pairs = zip(terms, entry.carried, strict=True)
            entry.carried = [x.intrinsic("fmuladd", weight, total) for (x, weight), total in pairs]
        for n in range(self.vectors):
            sums.at(real, n * self.lanes).store(reduce(add, entry.carried[n :: self.vectors]))


def plan_sparse(nest: Nest, setting: Setting, capacity: int, fixed: FixedSide) -> Sparse | None:
    division, m = divide(nest, setting, capacity, whole_n=True)
    assert nest.product is not None
    k, n = prod(depth.extent for depth in nest.product.depths), nest.extents[-1]
    if not skipping_pays(fixed.nonzero, k, n, m, setting.lanes):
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
