"""Generates a product: dense layers, convolutions and their gradients alike.

for each outer index, block of columns and slab of the depth:
    pack that part of the right side into panels as wide as a tile
    for each strip of lines:
        for each panel: sum a register tile, and put it in scratch
        after the last slab: sweep the rest of the nest over the strip, while it is in cache
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from math import ceil, prod

from graphnet.backends.llvm.code import Integer, Value
from graphnet.backends.llvm.kernel import Kernel, Setting
from graphnet.backends.llvm.packing import pack_panel
from graphnet.backends.llvm.sweep import Sweep
from graphnet.backends.llvm.tiling import Tiling
from graphnet.backends.nest import Access, Depth

Range = tuple[Integer, Integer]


def product_kernel(tiling: Tiling, setting: Setting) -> Kernel:
    return _ProductKernel(tiling, setting).generate()


class _ProductKernel:
    def __init__(self, tiling: Tiling, setting: Setting):
        assert tiling.nest.product is not None
        self._code = Kernel(setting)
        self._tiling, self._nest, self._product = tiling, tiling.nest, tiling.nest.product
        self._sweep = Sweep(self._code, self._nest)
        self._width = tiling.vectors * setting.lanes
        self._packed = self._code.scratch
        self._sums = self._code.scratch.at(self._code.real, tiling.packed_size)
        self._outer: dict[int, Integer] = {}  # the present index of each outer loop
        self._inner_depth = prod(depth.extent for depth in self._product.depths[1:])

    def generate(self) -> Kernel:
        code, tiling = self._code, self._tiling
        *ranges, columns = self._own_ranges()
        lines = self._own_lines(ranges)
        depth: Integer = self._product.depths[0].extent
        if self._product.over_rows:
            depth = code.runtime("rows") * depth
        with ExitStack() as loops:
            for axis, bounds in enumerate(ranges):
                if axis not in tiling.line_axes:
                    self._outer[axis] = loops.enter_context(code.loop(*bounds)).index
            first = loops.enter_context(code.loop(*columns, tiling.block)).index
            block = first, code.least(first + tiling.block, columns[1])
            slab: Range = (0, depth)
            if tiling.slab:  # With no rows it still runs once, for the zeros.
                at_least_one = code.integer(depth).intrinsic("smax", 1)
                start = loops.enter_context(code.loop(0, at_least_one, tiling.slab)).index
                slab = start, code.least(start + tiling.slab, depth)
            if tiling.packs:
                self._for_panels(block, lambda column, n: self._pack(block, slab, column, n))
            with code.loop(*lines, tiling.lines) as strip:
                self._strip(strip.index, lines, block, slab, depth)
        return code.done()

    def _own_ranges(self) -> list[Range]:
        code, nest, (_, across) = self._code, self._nest, self._tiling.grid
        ranges: list[Range] = [(0, extent) for extent in nest.extents]
        rows: Range = (0, 0)
        if nest.batched:
            rows = code.own_rows() if self._tiling.by_rows else (0, code.runtime("rows"))
            ranges[0] = (rows[0] * nest.extents[0], rows[1] * nest.extents[0])
        self._sweep.clear_accumulators(*rows)
        ranges[-1] = code.share(nest.extents[-1], code.thread % across, across, self._width)
        return ranges

    def _own_lines(self, ranges: Sequence[Range]) -> Range:
        code, tiling, (down, across) = self._code, self._tiling, self._tiling.grid
        first = ranges[tiling.line_axes[0]] if tiling.line_axes else (0, 1)
        start, stop = (
            end * prod(self._nest.extents[a] for a in tiling.line_axes[1:]) for end in first
        )
        if down == 1:
            return start, stop
        return code.share(stop, code.thread // across, down, tiling.lines)

    def _strip(
        self, line: Integer, lines: Range, block: Range, slab: Range, depth: Integer
    ) -> None:
        code, tiling, real = self._code, self._tiling, self._code.real
        # Lines past the end repeat the last one, and their sums are ignored.
        lefts = [
            self._start(self._product.left, self._indices(code.least(line + i, lines[1] - 1)))
            for i in range(tiling.lines)
        ]
        waiting = (line - lines[0]) * tiling.block if tiling.slab else 0
        sums = self._sums.at(real, waiting - block[0])  # as if it had a column 0

        def tile(column: Integer, columns: int) -> None:
            self._tile(lefts, sums.at(real, column), block, slab, column, columns)

        self._for_panels(block, tile)
        stop = code.least(line + tiling.lines, lines[1])
        if tiling.slab:
            stop = (code.integer(slab[1]) < depth).select(0, stop)
        with code.loop(line, stop) as each:
            scope = self._sweep.outermost
            for _, index in sorted(self._indices(each.index).items()):
                scope = self._sweep.inside(scope, index)
            self._sweep.innermost(scope, *block, sums.at(real, (each.index - line) * tiling.block))

    def _tile(
        self,
        lefts: list[Value],
        sums: Value,
        block: Range,
        slab: Range,
        column: Integer,
        columns: int,
    ) -> None:
        code, real, lanes = self._code, self._code.real, self._code.setting.lanes
        vector, vectors = real.wide(lanes), ceil(columns / lanes)
        places = [
            sums.at(real, line * self._tiling.block + at * lanes)
            for line in range(len(lefts))
            for at in range(vectors)
        ]
        zero = code.constant(vector, 0)
        totals = [zero] * len(places)
        if self._tiling.slab:
            resumes = code.integer(slab[0]) > 0
            totals = [resumes.select(place.load(vector), zero) for place in places]
        right, depths = self._panel(block, slab, column, vectors * lanes)

        def summed(level: int, left: Integer, at: Integer, totals: list[Value]) -> list[Value]:
            if level == len(depths):
                row = [right.at(real, at + n * lanes).load(vector) for n in range(vectors)]
                pairs = [
                    (a, b)
                    for a in (x.at(real, left).load(real).splat(lanes) for x in lefts)
                    for b in row
                ]
                return [
                    a.intrinsic("fmuladd", b, c) for (a, b), c in zip(pairs, totals, strict=True)
                ]
            extent, left_stride, right_stride = depths[level]
            with code.loop(*(slab if level == 0 else (0, extent)), 1, totals) as k:
                moved = left + k.index * left_stride, at + k.index * right_stride
                k.carried = summed(level + 1, *moved, k.carried)
            return k.carried

        for place, total in zip(places, summed(0, 0, 0, totals), strict=True):
            place.store(total)

    def _panel(
        self, block: Range, slab: Range, column: Integer, width: int
    ) -> tuple[Value, list[Depth]]:
        """Where a tile finds its part of the right side, as at depth 0, and the strides there."""
        depths, real = list(self._product.depths), self._code.real
        if not self._tiling.packs:
            return self._start(self._product.right, self._outer).at(real, column), depths
        for level, depth in enumerate(depths):
            inner = prod(depth.extent for depth in depths[level + 1 :])
            depths[level] = depth._replace(right_stride=inner * width)
        slab_size = (slab[1] - slab[0]) * self._inner_depth
        offset = (column - block[0]) * slab_size - slab[0] * depths[0].right_stride
        return self._packed.at(real, offset), depths

    def _pack(self, block: Range, slab: Range, column: Integer, columns: int) -> None:
        code, right, lanes = self._code, self._product.right, self._code.setting.lanes
        panel, packed = self._panel(block, slab, column, ceil(columns / lanes) * lanes)
        source = self._start(right, {**self._outer, len(right.strides) - 1: column})
        axes = [
            ((0, depth.extent), depth.right_stride, new.right_stride)
            for depth, new in zip(self._product.depths, packed, strict=True)
        ]
        pack_panel(
            code, source, panel, [(slab, *axes[0][1:]), *axes[1:]], columns, right.strides[-1]
        )

    def _for_panels(self, block: Range, body: Callable[[Integer, int], None]) -> None:
        """Calls `body(column, columns)`. The last panel of all may be narrower."""
        code, extent = self._code, self._nest.extents[-1]
        whole = extent - extent % self._width
        if whole:
            with code.loop(block[0], code.least(block[1], whole), self._width) as loop:
                body(loop.index, self._width)
        if whole < extent:
            with code.when(code.integer(block[1]) > whole):
                body(whole, extent - whole)

    def _indices(self, line: Integer) -> dict[int, Integer]:
        """The index of each loop but the last, on a line."""
        indices = dict(self._outer)
        for axis in reversed(self._tiling.line_axes[1:]):
            indices[axis], line = line % self._nest.extents[axis], line // self._nest.extents[axis]
        return indices | dict.fromkeys(self._tiling.line_axes[:1], line)

    def _start(self, access: Access, indices: dict[int, Integer]) -> Value:
        moves = (
            index * access.strides[axis] for axis, index in indices.items() if access.strides[axis]
        )
        return self._sweep.pointer(access, sum(moves))
