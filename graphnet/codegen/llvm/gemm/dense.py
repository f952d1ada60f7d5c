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
from math import ceil, gcd, isqrt, prod
from typing import Literal

from graphnet.codegen.llvm.code import POINTER, Integer, Value
from graphnet.codegen.llvm.gemm.division import (
    Division,
    Range,
    ThreadShare,
    divide,
    m_axes,
    m_size,
)
from graphnet.codegen.llvm.gemm.fixed import FixedSide, Panels
from graphnet.codegen.llvm.gemm.microkernel import Prefetch, microkernel
from graphnet.codegen.llvm.gemm.packing import pack_panel
from graphnet.codegen.llvm.gemm.tile import (
    KRange,
    Tile,
    choose_tile,
    for_panels,
)
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.ir import Dims
from graphnet.ir.primitives.reductions import LONGEST_CHAIN
from graphnet.schedule.nest import Nest, Product

_BLOCK_BYTES = 200 * 1024  # of B, to stay in the second-level cache
_SHARED_BYTES = 2**20  # A larger fixed B has one panel width, so all capacities share its copy.
_MC = 256  # rows of A, to stay in cache from one outer index to the next
_ALIASING_BYTES = 512  # addresses a multiple of this apart crowd into a few cache sets

_BPacking = Literal["never", "each run", "ahead"]
_APacking = Literal["a strip", "all"] | None


@dataclass(frozen=True)
class Dense:
    nest: Nest
    division: Division
    split_k: bool
    tile: Tile
    nc: int  # the columns that are packed together
    kc: int | None  # the part of K's first axis that is packed together; None for all
    packs_b: _BPacking
    packs_a: _APacking  # with "all", the first block packs each strip for the others
    strips: int  # how many share the prefetching of a fixed B; 0 for none
    sizes: Dims  # in scratch: the packed B, the packed A, and C

    def generate(self, setting: Setting) -> KernelBuilder:
        return _DenseKernel(self, setting).generate()

    def packing(self, fixed: FixedSide, setting: Setting) -> Panels:
        """The kernel that fills this one's last argument."""
        return Panels(fixed.matrix, self.tile.vectors)


def plan_dense(
    nest: Nest, setting: Setting, capacity: int, fixed: FixedSide | None, split_k: bool
) -> Dense:
    product = nest.product
    assert product is not None
    division, m = divide(nest, setting, capacity)
    if split_k:
        division, m = Division(m_axes(nest), product.over_rows), m_size(nest, capacity)
    n = ceil(nest.extents[-1] / division.grid[1])
    tile = choose_tile(m, n, setting, adjacent=_adjacent_rows(nest))
    if fixed and fixed.matrix.size * setting.itemsize > _SHARED_BYTES:
        tile = choose_tile(m, n, setting, choose_tile(_MC, fixed.matrix.n, setting).vectors)
    nr = tile.vectors * setting.lanes

    kc = _kc(product, capacity, split_k and product.over_rows, reuses_b=m > tile.mr)
    first = kc or product.depths[0].extent * (capacity if product.over_rows else 1)
    if split_k and not (kc or product.over_rows):
        first = ceil(first / setting.team) + setting.padded(1)
    k = first * prod(axis.extent for axis in product.depths[1:])
    panels = ceil(n / nr)
    blocks = ceil(panels / max(_BLOCK_BYTES // (k * nr * setting.itemsize), 1))
    nc = ceil(panels / blocks) * nr

    packs_b: _BPacking = "ahead" if fixed else "each run"
    pitch = product.depths[-1].right_stride
    splits_lines = pitch % setting.lanes and n > setting.lanes and m > 16 * tile.mr
    is_compact = (pitch <= nr and not splits_lines) or m <= 2 * tile.mr
    if is_compact and product.right.strides[-1] == 1 and not fixed:
        packs_b = "never"
    packs_a: _APacking = None
    if panels > 2 and not kc and _a_is_scattered(nest, setting, blocks):
        packs_a = "all" if division.grid[1] > 1 or blocks > 1 else "a strip"
    padded_m = m + 2 * tile.mr
    sizes = (
        k * nc if packs_b == "each run" else 0,
        k * {"all": padded_m, "a strip": tile.mr, None: 0}[packs_a] + setting.lanes,
        nc * (padded_m if kc else tile.mr),
    )
    strips = min(ceil(m / tile.mr), nr) if fixed and (blocks > 1 or kc) else 0
    return Dense(nest, division, split_k, tile, nc, kc, packs_b, packs_a, strips, sizes)


def _kc(product: Product, capacity: int, runs_down_rows: bool, reuses_b: bool) -> int | None:
    """A long sum is cut so that a strip of A stays in the first-level cache.

    A sum over rows needs a shorter kc, since each of its terms lies on a cache line of its own.
    Any very long sum is cut so that it does not drift, in blocks no shorter than they are many.
    """
    longest, terms = (384, 192) if runs_down_rows else (2048, 512)
    first, *others = (depth.extent for depth in product.depths)
    k = first * prod(others) * (capacity if product.over_rows else 1)
    if not reuses_b:
        longest = terms = LONGEST_CHAIN
    return max(max(terms, isqrt(k)) // prod(others), 1) if k > longest else None


def _adjacent_rows(nest: Nest) -> int:
    """The length of the runs of M along which A is contiguous."""
    axes = m_axes(nest)
    return nest.extents[axes[-1]] if axes and nest.sides[0].strides[axes[-1]] == 1 else 1


def _a_is_scattered(nest: Nest, setting: Setting, blocks: int) -> bool:
    """As in a weight's gradient, where A is contiguous along M, and K runs down the rows."""
    assert nest.product is not None
    first, *others = nest.product.depths
    if others or [nest.product.left.strides[axis] for axis in m_axes(nest)] != [1]:
        return False
    return blocks > 1 or first.left_stride * setting.itemsize % _ALIASING_BYTES == 0


class _DenseKernel:
    def __init__(self, plan: Dense, setting: Setting):
        assert plan.nest.product is not None
        code = self._code = KernelBuilder(setting)
        self._plan, self._product = plan, plan.nest.product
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
        """Each outer index goes through the same rows, so they come in blocks that fit in cache."""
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
        tile = partial(
            self._tile, self._a_rows(m, indices_of), sums, (m - self._m[0]) // plan.tile.mr
        )
        for_panels(code, self._n_block, plan.nest.extents[-1], plan.tile, tile)
        stop = code.least(m + plan.tile.mr, self._m[1])
        if plan.kc:
            stop = (code.integer(self._k_block[1]) < self._k[1]).select(0, stop)
        with code.loop(0, stop - m) as each:
            products = sums.at(real, each.index * plan.nc)
            share.epilogue(indices_of(each.index), self._n_block, products)

    def _indices_in_strip(self, m: Integer) -> Callable[[Integer], dict[int, Integer]]:
        """From a row of the strip to its indices. Rows past the end repeat the last one."""
        share, (*outer, last) = self._share, self._plan.division.m_axes or (0,)
        if outer and self._plan.nest.extents[last] % self._plan.tile.mr == 0:
            first = share.indices(m)  # The strip lies along one axis, so it needs no more division.
            return lambda row: first | {last: first[last] + row}
        return lambda row: share.indices(self._code.least(m + row, self._m[1] - 1))

    def _a_rows(
        self, m: Integer, indices_of: Callable[[Integer], dict[int, Integer]]
    ) -> list[Value]:
        """Packed rows past the end read what follows it; their sums are ignored."""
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

    def _tile(
        self, a_rows: list[Value], sums: Value, strip: Integer, column: Integer, columns: int
    ) -> None:
        code, plan = self._code, self._plan
        right, depths = self._panel(column, columns)
        if plan.packs_a:
            depths = [depths[0]._replace(a_stride=plan.tile.mr)]
        places = [sums.at(code.real, column + i * plan.nc) for i in range(len(a_rows))]
        resumes = code.integer(self._k_block[0]) > self._k[0] if plan.kc else None
        is_streamed = plan.packs_b == "ahead" and plan.strips > 1
        prefetch = self._prefetch(right, depths[-1].b_stride, strip) if is_streamed else None
        adjacent = plan.tile.mr if plan.packs_a else gcd(_adjacent_rows(plan.nest), plan.tile.mr)
        microkernel(code, a_rows, right, depths, places, columns, resumes, prefetch, adjacent)

    def _prefetch(self, panel: Value, nr: int, strip: Integer) -> Prefetch:
        """Of what this panel's place will hold in the next block of K, or else of N."""
        code, plan, (start, stop) = self._code, self._plan, self._k_block
        first, *others = (depth.extent for depth in self._product.depths)
        inner = prod(others)
        ahead: Integer = plan.nc * first * inner
        if plan.kc:
            ahead = (code.integer(stop) < first).select(stop * inner * nr, ahead)
        terms = (plan.kc or first) * inner
        part = Prefetch.part(code, panel.at(code.real, ahead), terms, nr, strip, plan.strips)
        return part._replace(start=part.start.at(code.real, start * -(inner * part.step)))

    def _k_ranges(self) -> list[KRange]:
        first, *rest = (KRange((0, depth.extent), *depth[1:]) for depth in self._product.depths)
        return [first._replace(bounds=self._k_block), *rest]

    def _panel(self, column: Integer, columns: int) -> tuple[Value, list[KRange]]:
        """Where a tile finds its panel of B, as at k = 0, and the strides there."""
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
            return self._b.at(code.real, column * prod(extents)), k_ranges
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
