"""The dense product in int8 or bfloat16: the same loops and microkernel, with K counted in words.

An int8 product reads A where it lies, four bytes at a time. Past K's end, those meet zeros of B.
A bfloat16 product finds floats in memory, and rounds them as it packs A and B.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import lcm, prod

from graphnet.codegen.llvm.code import F32, I32, Integer, Value
from graphnet.codegen.llvm.gemm.arithmetic import arithmetic_of
from graphnet.codegen.llvm.gemm.blocking import plan_dense
from graphnet.codegen.llvm.gemm.dense import APacking, Dense, DenseKernel
from graphnet.codegen.llvm.gemm.division import Range, divide, m_axes, m_size
from graphnet.codegen.llvm.gemm.fixed import FixedSide, Matrix
from graphnet.codegen.llvm.gemm.microkernel import Prefetch
from graphnet.codegen.llvm.gemm.tile import KRange
from graphnet.codegen.llvm.gemm.words import WordPacker, WordPanels, Words
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.schedule.nest import Access, Nest, Product

_MOST_KEPT_BYTES = 2**23  # of a packed A that serves all blocks of N


@dataclass(frozen=True)
class Narrow(Dense):
    """The plan of a narrow product. `nest` counts K in words, and `source` in terms."""

    source: Product
    words: Words
    small_pairs: bool  # as for `arithmetic_of`
    pitch: int  # the words in scratch for each row of A
    group: int  # the rows of a transposed A that are packed together; 0 if it is not transposed
    by_tile: tuple[Access, ...]  # the epilogue's accesses that each tile prefetches for itself

    def generate(self, setting: Setting) -> KernelBuilder:
        return _NarrowKernel(self, setting).generate()

    def packing(self, fixed: FixedSide, setting: Setting) -> WordPanels:
        return WordPanels(fixed.matrix, self.tile.vectors, self.words)


def plan_narrow(
    nest: Nest, setting: Setting, capacity: int, fixed: FixedSide | None, split_k: bool
) -> Narrow | None:
    source = nest.product
    if source is None or source.precision == "float":
        return None
    *outer, last = source.depths
    if source.precision == "int8":
        words = Words("int8", 4 if last.left_stride == 1 else 1)
    else:
        words = Words("float", 2)
    if outer or not source.over_rows:  # Otherwise only the kernel knows how many terms there are.
        last = last._replace(extent=words.count(last.extent))
    last = last._replace(left_stride=last.left_stride * words.terms)
    nest = nest._replace(product=source._replace(depths=(*outer, last)))

    small_pairs, target = fixed is not None and fixed.survey.small_pairs, setting.target
    arithmetic = arithmetic_of(source.precision, F32, target, small_pairs)
    target = target._replace(registers=target.registers - arithmetic.spare_registers)
    fixed = fixed and fixed._replace(matrix=Matrix.right_of(nest))
    plan = plan_dense(nest, setting._replace(target=target), capacity, fixed, split_k)
    first, *others = (depth.extent for depth in (*outer, last))
    k = first * (capacity if source.over_rows else 1) * prod(others)
    block = plan.kc * prod(others) if plan.kc else k

    m = m_size(nest, capacity) if split_k else divide(nest, setting, capacity)[1]
    has_blocks = plan.nc * plan.division.grid[1] < nest.extents[-1]
    keeps_a = has_blocks and 4 * m * k <= _MOST_KEPT_BYTES
    packs_a: APacking = None if words.dtype == "int8" else "all" if keeps_a else "a strip"
    pitch = setting.staggered((k if keeps_a else block) + setting.lanes)
    is_along_m = [source.left.strides[axis] for axis in m_axes(nest)] == [1]
    is_transposed = packs_a and is_along_m and source.depths[-1].left_stride != 1
    # Whole vectors of rows, so that each cache line of A is fetched once.
    group = lcm(plan.tile.mr, setting.lanes) if is_transposed else 0
    together = group or plan.tile.mr
    rows = {"all": m + 2 * together, "a strip": together, None: 0}[packs_a]
    plan = replace(
        plan,
        packs_a=packs_a,
        packs_b="ahead" if fixed else "each run",
        prefetches_a=False,
        prefetched=tuple(access for access in plan.prefetched if access.dtype == "float"),
        sizes=(0 if fixed else block * plan.nc, rows * pitch, plan.sizes[2]),
    )
    by_tile = () if plan.prefetched else _far_accesses(nest, m, setting)
    return Narrow(
        **vars(plan),
        source=source,
        words=words,
        small_pairs=small_pairs,
        pitch=pitch,
        group=group,
        by_tile=by_tile,
    )


def _far_accesses(nest: Nest, m: int, setting: Setting) -> tuple[Access, ...]:
    """The epilogue's float accesses that are as large as C, if C is too large for the cache."""
    if m * nest.extents[-1] * setting.itemsize <= setting.target.cache_bytes // 2:
        return ()
    loads = (each.access for each in nest.instructions if each.op == "load" and each.access)
    accesses = dict.fromkeys([*loads, *(output.access for output in nest.outputs)])
    return tuple(x for x in accesses if all(x.strides) and (x.strides[-1], x.dtype) == (1, "float"))


class _NarrowKernel(DenseKernel):
    def __init__(self, plan: Narrow, setting: Setting):
        self._source, self._words, self._pitch = plan.source, plan.words, plan.pitch
        self._group, self._by_tile = plan.group, plan.by_tile
        self._first_term: Integer = 0
        self._length: Integer = plan.source.depths[-1].extent
        super().__init__(plan, setting)
        precision = plan.source.precision
        self._arithmetic = arithmetic_of(precision, F32, setting.target, plan.small_pairs)

    def _own_k(self) -> Range:
        start, stop = super()._own_k()
        if not self._source.over_rows or len(self._source.depths) > 1:
            return start, stop
        self._first_term, self._length = start, stop - start
        return 0, (self._length + (self._words.terms - 1)) // self._words.terms

    def _a_rows(
        self, m: Integer, indices_of: Callable[[Integer], dict[int, Integer]]
    ) -> list[Value]:
        if self._words.dtype == "int8":
            return super()._a_rows(m, indices_of)
        code, mr, k_ranges = self._code, self._plan.tile.mr, self._a_ranges()
        strides = [depth.left_stride for depth in self._source.depths]
        packer, skipped = self._packer(strides, [each.a_stride for each in k_ranges])
        is_kept = self._plan.packs_a == "all"
        within = (m - self._m[0]) % self._group if self._group else 0
        before = (m - self._m[0] - within) * self._pitch if is_kept else 0
        first_k, _ = self._k if is_kept else self._k_block
        packed = self._a.at(I32, before - first_k * k_ranges[0].a_stride)
        step = 1 if self._group else self._pitch
        rows = [packed.at(I32, within + row * step) for row in range(mr)]

        def source(row: int) -> Value:
            return self._share.start(self._source.left, indices_of(row)).at(code.real, skipped)

        is_first_block = code.integer(self._n_block[0]).equals(self._n[0])
        with code.when(is_first_block) if is_kept else nullcontext():
            if not self._group:
                packer.rows(list(map(source, range(mr))), rows)
                return rows
            count = (
                code.integer(within).equals(0).select(code.least(self._group, self._m[1] - m), 0)
            )
            with code.loop(0, count, lanes := code.setting.lanes) as each:
                start = source(0).at(code.real, each.index)
                packer.panel(start, packed.at(I32, each.index), lanes, 1)
        return rows

    def _tile(
        self,
        a_rows: list[Value],
        sums: Value,
        strip: Integer,
        row: dict[int, Integer],
        column: Integer,
        columns: int,
    ) -> None:
        """Prefetches the tile's rows first, which the hardware prefetcher would miss."""
        code, last = self._code, (self._plan.division.m_axes or (0,))[-1]
        for access in self._by_tile:
            start = self._share.start(access, row).at(code.real, column)
            with code.loop(0, len(a_rows)) as each:
                place = start.at(code.real, each.index * access.strides[last])
                code.prefetch(place, columns * code.real.itemsize)
        super()._tile(a_rows, sums, strip, row, column, columns)

    def _a_ranges(self) -> list[KRange]:
        if self._words.dtype == "int8":
            return super()._a_ranges()
        extents = [depth.extent for depth in self._product.depths]
        pitch = self._group or 1
        return [
            k_range._replace(a_stride=pitch * prod(extents[level + 1 :]))
            for level, k_range in enumerate(self._k_ranges())
        ]

    def _adjacent_rows(self) -> int:
        return self._plan.tile.mr if self._group else 1

    def _prefetch(self, column: Integer, panel: Value, nr: int, strip: Integer) -> Prefetch | None:
        is_packed = self._plan.packs_b == "ahead"
        return super()._prefetch(column, panel, nr, strip) if is_packed else None

    def _pack_b(self, column: Integer, columns: int) -> None:
        right, share = self._source.right, self._share
        panel, packed = self._panel(column, columns)
        strides = [depth.right_stride for depth in self._source.depths]
        packer, skipped = self._packer(strides, [each.b_stride for each in packed])
        source = share.start(right, {**share.outer, len(right.strides) - 1: column})
        packer.panel(source.at(self._words.element, skipped), panel, columns, right.strides[-1])

    def _packer(self, strides: list[int], pitches: list[int]) -> tuple[WordPacker, Integer]:
        """A packer for this block of K, and where this thread's terms start in the source."""
        bounds = (k_range.bounds for k_range in self._k_ranges())
        moves = [KRange(*each) for each in zip(bounds, strides, pitches, strict=True)]
        packer = WordPacker(self._code, self._words, moves, self._length)
        return packer, self._first_term * strides[-1]
