"""The general product: dense layers, convolutions and their gradients alike.

for each outer index, block of columns and slab of the depth:
    pack that part of the right side into panels as wide as a tile
    for each strip of lines:
        for each panel: sum a register tile, and put it in scratch
        after the last slab: sweep the rest of the nest over the strip, while it is in cache
"""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from math import ceil, prod
from typing import Any, Literal

from numpy.typing import NDArray

from graphnet.codegen.llvm.code import POINTER, Integer, Value
from graphnet.codegen.llvm.gemm.division import (
    Division,
    Range,
    Share,
    divide,
    line_axes,
    line_count,
)
from graphnet.codegen.llvm.gemm.fixed import FixedSide
from graphnet.codegen.llvm.gemm.packing import pack_panel
from graphnet.codegen.llvm.gemm.tile import (
    Stretch,
    Tile,
    choose_tile,
    for_panels,
    multiply_tile,
)
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.ir import Dims
from graphnet.schedule.nest import Nest, Product

_BLOCK_BYTES = 200 * 1024  # of the right side, to stay in the second-level cache
_BLOCK_LINES = 256  # of the left side, to stay in cache from one outer index to the next
_ALIASING_BYTES = 512  # addresses a multiple of this apart crowd into a few cache sets

_RightPacking = Literal["never", "each run", "ahead"]
_LeftPacking = Literal["a strip", "all"] | None


@dataclass(frozen=True)
class Dense:
    nest: Nest
    division: Division
    by_depth: bool
    tile: Tile
    block: int  # the columns that are packed together
    slab: int | None  # the part of the first depth that is packed together; None for all
    packs_right: _RightPacking
    packs_left: _LeftPacking  # with "all", the first block packs each strip for the others
    sizes: Dims  # in scratch: the packed right side, the packed left, the sums

    def generate(self, setting: Setting) -> KernelBuilder:
        return _DenseKernel(self, setting).generate()

    def rearranged(self, fixed: FixedSide, setting: Setting) -> list[NDArray[Any]]:
        """The kernel's extra argument: all the panels, one after another."""
        matrix, width = fixed.matrix, self.tile.vectors * setting.lanes
        depth, columns = matrix.shape
        whole, padded = columns - columns % width, columns + -columns % setting.lanes
        packed = fixed.room("panels", depth * padded, matrix.dtype)
        panels = matrix[:, :whole].reshape(depth, -1, width).transpose(1, 0, 2)
        packed[: depth * whole].reshape(panels.shape)[...] = panels
        last = packed[depth * whole :].reshape(depth, padded - whole)
        last[:, : columns - whole] = matrix[:, whole:]
        return [packed]


def plan_dense(
    nest: Nest, setting: Setting, capacity: int, fixed: FixedSide | None, by_depth: bool
) -> Dense:
    product = nest.product
    assert product is not None
    division, lines = divide(nest, setting, capacity)
    if by_depth:
        division, lines = Division(line_axes(nest), product.over_rows), line_count(nest, capacity)
    columns = ceil(nest.extents[-1] / division.grid[1])
    tile = choose_tile(lines, columns, setting)
    width = tile.vectors * setting.lanes

    slab = _slab(product, capacity, by_depth and product.over_rows) if lines > tile.lines else None
    first = slab or product.depths[0].extent * (capacity if product.over_rows else 1)
    if by_depth and not (slab or product.over_rows):
        first = ceil(first / setting.team) + setting.padded(1)
    depth = first * prod(depth.extent for depth in product.depths[1:])
    panels = ceil(columns / width)
    blocks = ceil(panels / max(_BLOCK_BYTES // (depth * width * setting.itemsize), 1))
    block = ceil(panels / blocks) * width

    packs_right: _RightPacking = "ahead" if fixed else "each run"
    is_compact = product.depths[-1].right_stride <= width or lines <= 2 * tile.lines
    if is_compact and product.right.strides[-1] == 1 and not fixed:
        packs_right = "never"
    packs_left: _LeftPacking = None
    if panels > 2 and not slab and _left_is_scattered(nest, setting, blocks):
        packs_left = "all" if division.grid[1] > 1 or blocks > 1 else "a strip"
    all_lines = lines + 2 * tile.lines
    sizes = (
        depth * block if packs_right == "each run" else 0,
        depth * {"all": all_lines, "a strip": tile.lines, None: 0}[packs_left] + setting.lanes,
        block * (all_lines if slab else tile.lines),
    )
    return Dense(nest, division, by_depth, tile, block, slab, packs_right, packs_left, sizes)


def _slab(product: Product, capacity: int, runs_down_rows: bool) -> int | None:
    """A long sum is cut so that a strip's part of the left side stays in the first-level cache.

    That comes much sooner down the rows, where each term lies on a cache line of its own.
    """
    longest, terms = (384, 192) if runs_down_rows else (2048, 512)
    first, *others = (depth.extent for depth in product.depths)
    is_long = first * prod(others) * (capacity if product.over_rows else 1) > longest
    return max(terms // prod(others), 1) if is_long else None


def _left_is_scattered(nest: Nest, setting: Setting, blocks: int) -> bool:
    """As in a weight's gradient, where the lines lie side by side and the depth runs down rows."""
    assert nest.product is not None
    first, *others = nest.product.depths
    if others or [nest.product.left.strides[axis] for axis in line_axes(nest)] != [1]:
        return False
    return blocks > 1 or first.left_stride * setting.itemsize % _ALIASING_BYTES == 0


class _DenseKernel:
    def __init__(self, plan: Dense, setting: Setting):
        assert plan.nest.product is not None
        code = self._code = KernelBuilder(setting)
        self._plan, self._product = plan, plan.nest.product
        self._share = Share(code, plan.nest, plan.division)
        self._right, self._left, self._sums = code.scratch_parts(plan.sizes)
        if plan.packs_right == "ahead":
            self._right = code.argument(plan.nest.argument_count).load(POINTER)
        self._columns = self._share.columns(plan.tile.vectors * setting.lanes)
        self._depth = self._own_depth()

    def _own_depth(self) -> Range:
        code, setting, extent = self._code, self._code.setting, self._product.depths[0].extent
        if self._product.over_rows:
            start, stop = code.own_rows() if self._plan.by_depth else (0, code.runtime("rows"))
            return start * extent, stop * extent
        parts = setting.team if self._plan.by_depth else 1
        return code.share(extent, code.thread, parts, setting.padded(1))

    def _row_block(self) -> int | None:
        """Each outer index goes through the same rows, so they come in blocks that fit in cache."""
        nest, (axes, by_rows, _) = self._plan.nest, self._plan.division
        if not (by_rows and 0 in axes and len(axes) < len(nest.extents) - 1):
            return None
        return ceil(_BLOCK_LINES / prod(nest.extents[axis] for axis in axes[1:]))

    def generate(self) -> KernelBuilder:
        code, plan, share = self._code, self._plan, self._share
        with ExitStack() as loops:
            if stride := self._row_block():
                first, last = share.ranges[0]
                first = loops.enter_context(code.loop(first, last, stride)).index
                share.ranges[0] = first, code.least(first + stride, last)
            self._lines = share.lines(plan.tile.lines)
            for axis, bounds in enumerate(share.ranges):
                if axis not in plan.division.line_axes:
                    share.outer[axis] = loops.enter_context(code.loop(*bounds)).index
            first = loops.enter_context(code.loop(*self._columns, plan.block)).index
            self._block = first, code.least(first + plan.block, self._columns[1])
            self._slab = start, stop = self._depth
            if plan.slab:  # With no rows it still runs once, for the zeros.
                end = code.integer(stop).intrinsic("smax", start + 1)
                start = loops.enter_context(code.loop(start, end, plan.slab)).index
                self._slab = start, code.least(start + plan.slab, stop)
            if plan.packs_right == "each run":
                for_panels(code, self._block, plan.nest.extents[-1], plan.tile, self._pack_right)
            with code.loop(*self._lines, plan.tile.lines) as strip:
                self._strip(strip.index)
        return share.sweep.done()

    def _strip(self, line: Integer) -> None:
        code, plan, share, real = self._code, self._plan, self._share, self._code.real
        waiting = (line - self._lines[0]) * plan.block if plan.slab else 0
        sums = self._sums.at(real, waiting - self._block[0])  # as if it had a column 0
        tile = partial(self._tile, self._lefts(line), sums)
        for_panels(code, self._block, plan.nest.extents[-1], plan.tile, tile)
        stop = code.least(line + plan.tile.lines, self._lines[1])
        if plan.slab:
            stop = (code.integer(self._slab[1]) < self._depth[1]).select(0, stop)
        with code.loop(line, stop) as each:
            products = sums.at(real, (each.index - line) * plan.block)
            share.finish(share.indices(each.index), self._block, products)

    def _lefts(self, line: Integer) -> list[Value]:
        """Lines past the end repeat the last one, or read what follows; their sums are ignored."""
        code, plan, share, count = self._code, self._plan, self._share, self._plan.tile.lines
        if not plan.packs_left:
            lines = (code.least(line + i, self._lines[1] - 1) for i in range(count))
            return [share.start(self._product.left, share.indices(each)) for each in lines]
        start, stop = self._depth
        offset = (line - self._lines[0]) * (stop - start) if plan.packs_left == "all" else 0
        strip = self._left.at(code.real, offset - start * count)
        with code.when(code.integer(self._block[0]).equals(self._columns[0])):
            source = share.start(self._product.left, share.indices(line))
            move = Stretch(self._depth, self._product.depths[0].left_stride, count)
            pack_panel(code, source, strip, [move], count, 1)
        return [strip.at(code.real, i) for i in range(count)]

    def _tile(self, lefts: list[Value], sums: Value, column: Integer, columns: int) -> None:
        code, plan = self._code, self._plan
        right, depths = self._panel(column, columns)
        if plan.packs_left:
            depths = [depths[0]._replace(left_stride=plan.tile.lines)]
        places = [sums.at(code.real, column + i * plan.block) for i in range(len(lefts))]
        resumes = code.integer(self._slab[0]) > self._depth[0] if plan.slab else None
        multiply_tile(code, lefts, right, depths, places, columns, resumes)

    def _stretches(self) -> list[Stretch]:
        first, *rest = (Stretch((0, depth.extent), *depth[1:]) for depth in self._product.depths)
        return [first._replace(bounds=self._slab), *rest]

    def _panel(self, column: Integer, columns: int) -> tuple[Value, list[Stretch]]:
        """Where a tile finds its part of the right side, as at depth 0, and the strides there."""
        code, share, stretches = self._code, self._share, self._stretches()
        if self._plan.packs_right == "never":
            return share.start(self._product.right, share.outer).at(code.real, column), stretches
        extents = [depth.extent for depth in self._product.depths]
        width = columns + -columns % code.setting.lanes
        stretches = [
            stretch._replace(right_stride=width * prod(extents[level + 1 :]))
            for level, stretch in enumerate(stretches)
        ]
        if self._plan.packs_right == "ahead":
            return self._right.at(code.real, column * prod(extents)), stretches
        start, stop = self._slab
        offset = (column - self._block[0]) * (stop - start) * prod(extents[1:])
        return self._right.at(code.real, offset - start * stretches[0].right_stride), stretches

    def _pack_right(self, column: Integer, columns: int) -> None:
        right, share = self._product.right, self._share
        panel, packed = self._panel(column, columns)
        source = share.start(right, {**share.outer, len(right.strides) - 1: column})
        moves = [
            Stretch(old.bounds, old.right_stride, new.right_stride)
            for old, new in zip(self._stretches(), packed, strict=True)
        ]
        pack_panel(self._code, source, panel, moves, columns, right.strides[-1])
