"""The general product: dense layers, convolutions and their gradients alike.

for each outer index, block of nc columns and block of kc terms:
    pack that block of B into panels of nr columns
    for each strip of mr rows of A:
        for each panel: the microkernel sums a tile of C, and puts it in scratch
        after the last kc: run the epilogue on the strip of C, while it is in cache
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from math import ceil, gcd, prod
from typing import Literal

from graphnet.codegen.llvm.code import POINTER, Integer, Value
from graphnet.codegen.llvm.gemm.arithmetic import arithmetic_of
from graphnet.codegen.llvm.gemm.division import (
    Division,
    Range,
    ThreadShare,
    adjacent_rows,
)
from graphnet.codegen.llvm.gemm.fixed import FixedSide, Matrix, Panels
from graphnet.codegen.llvm.gemm.microkernel import Prefetch, microkernel
from graphnet.codegen.llvm.gemm.packing import pack_panel
from graphnet.codegen.llvm.gemm.tile import (
    KRange,
    Tile,
    for_panels,
)
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.ir import Dims
from graphnet.schedule.nest import Access, Nest

_MC = 256  # rows of A, to stay in cache from one outer index to the next

BPacking = Literal["never", "each run", "ahead"]
APacking = Literal["a strip", "all"] | None


@dataclass(frozen=True)
class Dense:
    """The plan of a general product."""

    nest: Nest
    division: Division
    split_k: bool
    tile: Tile
    tail: int  # the rows of a shorter tile for the end of M; 0 for none
    nc: int  # the columns that are packed together
    kc: int | None  # the part of K's first axis that is packed together; None for all
    packs_b: BPacking
    packs_a: APacking  # with "all", the first block packs each strip for the others
    prefetching: int  # how many strips share the prefetching of the next block of B
    prefetches_a: bool  # whether a transposed A is prefetched
    prefetched: tuple[Access, ...]  # the epilogue's accesses that are prefetched
    sizes: Dims  # in scratch: the packed B, the packed A, and C

    def generate(self, setting: Setting) -> KernelBuilder:
        return DenseKernel(self, setting).generate()

    def packing(self, fixed: FixedSide, setting: Setting) -> Panels:
        """The kernel that fills this one's last argument."""
        return Panels(fixed.matrix, self.tile.vectors)


class DenseKernel:
    def __init__(self, plan: Dense, setting: Setting):
        assert plan.nest.product is not None
        code = self._code = KernelBuilder(setting)
        self._plan, self._product = plan, plan.nest.product
        self._arithmetic = arithmetic_of(self._product.precision, code.real, setting.target)
        self._share = ThreadShare(code, plan.nest, plan.division)
        self._b, self._a, self._c = code.scratch_parts(plan.sizes)
        if plan.packs_b == "ahead":
            self._b = code.argument(plan.nest.argument_count).load(POINTER)
        self._n = self._share.n_range(plan.tile.vectors * setting.lanes)
        self._k = self._own_k()

    def _own_k(self) -> Range:
        code, setting, extent = self._code, self._code.setting, self._product.depths[0].extent
        if self._product.over_rows:
            lead = self._plan.nest.lead
            start, stop = code.own_rows(lead) if self._plan.split_k else (0, code.rows(lead))
            return start * extent, stop * extent
        parts = setting.team if self._plan.split_k else 1
        return code.share(extent, code.thread, parts, setting.padded(1))

    def _row_block(self) -> int | None:
        """How many rows to take at a time, so that they stay in cache for every outer index."""
        nest, (axes, by_rows, _) = self._plan.nest, self._plan.division
        if not (by_rows and 0 in axes and len(axes) < len(nest.extents) - 1):
            return None
        return ceil(_MC / prod(nest.extents[axis] for axis in axes[1:]))

    def generate(self) -> KernelBuilder:
        code, plan, share = self._code, self._plan, self._share
        with ExitStack() as loops:
            if stride := self._row_block():
                first, last = share.ranges[0]
                first = loops.enter_context(code.loop(first, last, stride)).index
                share.ranges[0] = first, code.least(first + stride, last)
            self._m = share.m_range(plan.tile.mr)
            for axis, bounds in enumerate(share.ranges):
                if axis not in plan.division.m_axes:
                    share.outer[axis] = loops.enter_context(code.loop(*bounds)).index
            first = loops.enter_context(code.loop(*self._n, plan.nc)).index
            self._n_block = first, code.least(first + plan.nc, self._n[1])
            self._k_block = start, stop = self._k
            if plan.kc:  # With no rows it still runs once, for the zeros.
                end = code.integer(stop).intrinsic("smax", start + 1)
                start = loops.enter_context(code.loop(start, end, plan.kc)).index
                self._k_block = start, code.least(start + plan.kc, stop)
            if plan.packs_b == "each run":
                for_panels(code, self._n_block, plan.nest.extents[-1], plan.tile, self._pack_b)
            with code.loop(*self._m, plan.tile.mr) as strip:
                self._strip(strip.index)
        return share.sweep.done()

    def _strip(self, m: Integer) -> None:
        code, plan, share, real = self._code, self._plan, self._share, self._code.real
        waiting = (m - self._m[0]) * plan.nc if plan.kc else 0
        sums = self._c.at(real, waiting - self._n_block[0])  # as if it had a column 0
        indices_of = self._indices_in_strip(m)
        a_rows, strip = self._a_rows(m, indices_of), (m - self._m[0]) // plan.tile.mr

        def multiply(rows: int) -> None:
            tile = partial(self._tile, a_rows[:rows], sums, strip, indices_of(0))
            for_panels(code, self._n_block, plan.nest.extents[-1], plan.tile, tile)

        if plan.tail:
            is_last = code.integer(m + plan.tail) >= self._m[1]
            for mr, condition in (plan.tail, is_last), (plan.tile.mr, is_last ^ 1):
                with code.when(condition):
                    multiply(mr)
        else:
            multiply(plan.tile.mr)
        stop = code.least(m + plan.tile.mr, self._m[1])
        if plan.kc:
            stop = (code.integer(self._k_block[1]) < self._k[1]).select(0, stop)
        rows = plan.tile.mr if self._has_whole_strips() and not plan.kc else stop - m
        share.strip_epilogue(indices_of, rows, self._n_block, sums, plan.nc)

    def _has_whole_strips(self) -> bool:
        """Whether each strip has mr rows, all along the last axis of M."""
        *outer, last = self._plan.division.m_axes or (0,)
        return bool(outer) and self._plan.nest.extents[last] % self._plan.tile.mr == 0

    def _indices_in_strip(self, m: Integer) -> Callable[[Integer], dict[int, Integer]]:
        """Maps a row of the strip to its loop indices. Rows past the end repeat the last one."""
        share = self._share
        if self._has_whole_strips():  # Then only its first row needs a division.
            first, last = share.indices(m), self._plan.division.m_axes[-1]
            return lambda row: first | {last: first[last] + row}
        return lambda row: share.indices(self._code.least(m + row, self._m[1] - 1))

    def _a_rows(
        self, m: Integer, indices_of: Callable[[Integer], dict[int, Integer]]
    ) -> list[Value]:
        """The address of each row of the strip of A.

        Rows past the end give sums that are ignored.
        """
        code, plan, share, count = self._code, self._plan, self._share, self._plan.tile.mr
        if not plan.packs_a:
            return [share.start(self._product.left, indices_of(row)) for row in range(count)]
        start, stop = self._k
        offset = (m - self._m[0]) * (stop - start) if plan.packs_a == "all" else 0
        strip = self._a.at(code.real, offset - start * count)
        with code.when(code.integer(self._n_block[0]).equals(self._n[0])):
            source = share.start(self._product.left, share.indices(m))
            move = KRange(self._k, self._product.depths[0].left_stride, count)
            pack_panel(code, source, strip, [move], count, 1)
        return [strip.at(code.real, i) for i in range(count)]

    def _epilogue_ahead(self, row: dict[int, Integer], column: Integer, nr: int) -> list[Prefetch]:
        """Prefetches this tile's share of what the epilogue touches in the strip's rows."""
        plan, k = self._plan, prod(depth.extent for depth in self._product.depths)
        starts = (self._share.start(access, row) for access in plan.prefetched)
        step = ceil(plan.tile.mr * nr / k)
        return [Prefetch(x.at(self._code.real, column * plan.tile.mr), step, step) for x in starts]

    def _a_ahead(self, row: dict[int, Integer]) -> Prefetch | None:
        """Prefetches a transposed A, whose terms lie too far apart for the hardware prefetcher."""
        if not self._plan.prefetches_a:
            return None
        code, first = self._code, self._share.start(self._product.left, row)
        ahead = first.at(code.real, 2 * code.setting.padded(1))
        return Prefetch(ahead, self._product.depths[0].left_stride, 1)

    def _tile(
        self,
        a_rows: list[Value],
        sums: Value,
        strip: Integer,
        row: dict[int, Integer],
        column: Integer,
        columns: int,
    ) -> None:
        code, plan = self._code, self._plan
        right, depths = self._panel(column, columns)
        depths = [
            a._replace(b_stride=b.b_stride) for a, b in zip(self._a_ranges(), depths, strict=True)
        ]
        places = [sums.at(code.real, column + i * plan.nc) for i in range(len(a_rows))]
        resumes = code.integer(self._k_block[0]) > self._k[0] if plan.kc else None
        b_ahead = self._prefetch(column, right, depths[-1].b_stride, strip)
        prefetches = [each for each in (self._a_ahead(row), b_ahead) if each]
        prefetches += self._epilogue_ahead(row, column, columns)
        adjacent = gcd(self._adjacent_rows(), len(a_rows))
        microkernel(
            code,
            a_rows,
            right,
            depths,
            places,
            columns,
            resumes,
            prefetches,
            adjacent,
            self._arithmetic,
        )

    def _a_ranges(self) -> list[KRange]:
        """K, with the strides that A has where the microkernel reads it."""
        first, *rest = self._k_ranges()
        return [first._replace(a_stride=self._plan.tile.mr) if self._plan.packs_a else first, *rest]

    def _adjacent_rows(self) -> int:
        return self._plan.tile.mr if self._plan.packs_a else adjacent_rows(self._plan.nest)

    def _prefetch(self, column: Integer, panel: Value, nr: int, strip: Integer) -> Prefetch | None:
        """Prefetches what takes this panel's place in the next block of K, or else of N."""
        code, plan, right, (start, stop) = (
            self._code,
            self._plan,
            self._product.right,
            self._k_block,
        )
        (first, _, k_stride), *others = self._product.depths
        inner, n_stride = prod(depth.extent for depth in others), right.strides[-1]
        if not plan.prefetching or (others and plan.packs_b != "ahead"):
            return None
        if plan.packs_b == "ahead":
            k_stride, n_stride = inner * nr, first * inner
        else:
            panel = self._share.start(right, {**self._share.outer, len(right.strides) - 1: column})
        ahead = plan.nc * n_stride + self._k[0] * k_stride
        if plan.kc:
            ahead = (code.integer(stop) < self._k[1]).select(stop * k_stride, ahead)
        panel = panel.at(code.real, ahead)
        if plan.packs_b == "ahead" or (k_stride, n_stride, plan.kc) == (1, first, None):
            terms = (plan.kc or first) * inner
            part = Prefetch.part(code, panel, terms, nr, strip, plan.prefetching)
        elif n_stride == 1:  # Each strip takes some columns of each row.
            size = code.setting.padded(ceil(nr / plan.prefetching))
            part = Prefetch(panel.at(code.real, strip % ceil(nr / size) * size), k_stride, size)
        else:
            return None
        return part._replace(start=part.start.at(code.real, start * -(inner * part.step)))

    def _k_ranges(self) -> list[KRange]:
        first, *rest = (KRange((0, depth.extent), *depth[1:]) for depth in self._product.depths)
        return [first._replace(bounds=self._k_block), *rest]

    def _panel(self, column: Integer, columns: int) -> tuple[Value, list[KRange]]:
        """The address that a tile's panel of B has at k = 0, and the strides within it."""
        code, share, k_ranges = self._code, self._share, self._k_ranges()
        if self._plan.packs_b == "never":
            return share.start(self._product.right, share.outer).at(code.real, column), k_ranges
        extents = [depth.extent for depth in self._product.depths]
        width = columns + -columns % code.setting.lanes
        k_ranges = [
            k_range._replace(b_stride=width * prod(extents[level + 1 :]))
            for level, k_range in enumerate(k_ranges)
        ]
        if self._plan.packs_b == "ahead":
            matrix = Matrix.right_of(self._plan.nest)
            number: Integer = 0
            for (extent, _), index in zip(matrix.stack, share.outer.values(), strict=True):
                number = number * extent + index
            before = number * matrix.packed_size(code.setting.lanes)
            return self._b.at(code.real, before + column * matrix.k), k_ranges
        start, stop = self._k_block
        offset = (column - self._n_block[0]) * (stop - start) * prod(extents[1:])
        return self._b.at(code.real, offset - start * k_ranges[0].b_stride), k_ranges

    def _pack_b(self, column: Integer, columns: int) -> None:
        right, share = self._product.right, self._share
        panel, packed = self._panel(column, columns)
        source = share.start(right, {**share.outer, len(right.strides) - 1: column})
        moves = [
            KRange(old.bounds, old.b_stride, new.b_stride)
            for old, new in zip(self._k_ranges(), packed, strict=True)
        ]
        pack_panel(self._code, source, panel, moves, columns, right.strides[-1])
