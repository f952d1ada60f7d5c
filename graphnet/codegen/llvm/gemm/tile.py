"""The microkernel: a tile of C, mr rows by a few vectors, summed in registers over K."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil, prod
from operator import add
from typing import NamedTuple

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.gemm.division import Range
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.ir.primitives.reductions import LONGEST_CHAIN

_MAX_MR = 8  # each takes a general register for its address
_MAX_VECTORS = 8
_FMA_LATENCY = 4


class Tile(NamedTuple):
    mr: int
    vectors: int  # along N


class KRange(NamedTuple):
    """A range of one axis of K, and how far each step of it moves A and B."""

    bounds: Range
    a_stride: int
    b_stride: int


class Prefetch(NamedTuple):
    """A part of B that is needed next. The microkernel asks for a little of it with each term."""

    start: Value
    step: int  # the elements for each term

    @classmethod
    def part(cls, panel: Value, terms: int, nr: int, strip: Integer, strips: int) -> "Prefetch":
        """Each of the strips of A takes a part of the next panel, so that memory is never idle."""
        assert isinstance(panel.code, KernelBuilder)
        step = ceil(nr / strips)
        return cls(panel.at(panel.code.real, strip * (terms * step)), step)


def choose_tile(m: int, n: int, setting: Setting, width: int | None = None) -> Tile:
    """The one that takes the fewest cycles, at two loads and two FMAs a cycle.

    `width` settles its vectors.
    """
    vectors = ceil(n / setting.lanes)

    def cycles(down: int, across: int) -> float:
        # B comes from the second-level cache, so its loads hinder the most.
        return max(down * across / 2, (down + across) / 2, _FMA_LATENCY) + across / 8 + 0.25

    def cost(tile: Tile) -> float:
        whole, rest = divmod(vectors, tile.vectors)
        per_strip = whole * cycles(*tile) + bool(rest) * cycles(tile.mr, rest)
        return (m / tile.mr + 0.5 if m > 48 else ceil(m / tile.mr)) * per_strip

    tiles = [
        Tile(down, across)
        for down in range(1, min(m, _MAX_MR) + 1)
        for across in ([width] if width else range(1, min(vectors, _MAX_VECTORS) + 1))
        if down * across + (across if down > 1 else 0) + 1 <= setting.target.registers
    ]
    return min(tiles, key=cost)


def for_panels(
    code: KernelBuilder, block: Range, extent: int, tile: Tile, body: Callable[[Integer, int], None]
) -> None:
    """Calls `body(column, columns)` for each panel of nr columns. The last may be narrower."""
    nr = tile.vectors * code.setting.lanes
    whole = extent - extent % nr
    if whole:
        with code.loop(block[0], code.least(block[1], whole), nr) as loop:
            body(loop.index, nr)
    if whole < extent:
        with code.when(code.integer(block[1]) > whole):
            body(whole, extent - whole)


def microkernel(
    code: KernelBuilder,
    a_rows: Sequence[Value],
    b_panel: Value,
    k_ranges: Sequence[KRange],
    c_rows: Sequence[Value],
    columns: int,
    resumes: Value | None = None,
    prefetch: Prefetch | None = None,
) -> None:
    """Each row has a pointer in `a_rows` and in `c_rows`. If it `resumes`, it adds to C."""
    if prod(_length(each) for each in k_ranges[1:]) > LONGEST_CHAIN:
        _in_blocks(code, a_rows, b_panel, k_ranges, c_rows, columns, resumes)
        return
    real, lanes = code.real, code.setting.lanes
    vector, starts = real.wide(lanes), range(0, columns, lanes)
    places = [row.at(real, start) for row in c_rows for start in starts]
    zero = code.constant(vector, 0)

    def summed(
        level: int, in_a: Integer, in_b: Integer, count: Integer, totals: list[Value]
    ) -> list[Value]:
        if level == len(k_ranges):
            if prefetch:
                start = prefetch.start.at(real, count * prefetch.step)
                code.prefetch(start, prefetch.step * real.itemsize)
            row = [b_panel.at(real, in_b + start).load(vector) for start in starts]
            factors = (each.at(real, in_a).load(real).splat(lanes) for each in a_rows)
            pairs = zip(((a, b) for a in factors for b in row), totals, strict=True)
            return [a.intrinsic("fmuladd", b, total) for (a, b), total in pairs]
        bounds, a_stride, b_stride = k_ranges[level]

        def term(k: Integer, totals: list[Value]) -> list[Value]:
            before = count * _length(k_ranges[level]) if level else 0  # terms
            return summed(level + 1, in_a + k * a_stride, in_b + k * b_stride, before + k, totals)

        chains = _FMA_LATENCY // ceil(len(totals) / 2) if level == len(k_ranges) - 1 else 1
        return _summed_in_chains(code, bounds, term, totals, chains)

    # Each block of K starts from zero, so that its small terms are not lost in a large total.
    for place, total in zip(places, summed(0, 0, 0, 0, [zero] * len(places)), strict=True):
        place.store(total + resumes.select(place.load(vector), zero) if resumes else total)


def _in_blocks(
    code: KernelBuilder,
    a_rows: Sequence[Value],
    b_panel: Value,
    k_ranges: Sequence[KRange],
    c_rows: Sequence[Value],
    columns: int,
    resumes: Value | None,
) -> None:
    """Takes K's first axis one index at a time, and its second in blocks, so as not to drift."""
    ((start, stop), a_stride, b_stride), second, *rest = k_ranges
    real, step = code.real, max(LONGEST_CHAIN // prod(map(_length, rest)), 1)
    is_empty = code.integer(stop) <= start  # It must still run once, for the zeros.
    extent = is_empty.select(0, _length(second))
    with (
        code.loop(start, is_empty.select(start + 1, stop)) as k,
        code.loop(0, extent.intrinsic("smax", 1), step) as j,
    ):
        rows = [row.at(real, k.index * a_stride) for row in a_rows]
        block = second._replace(bounds=(j.index, code.least(j.index + step, extent)))
        goes_on = (code.integer(k.index) > start) | (code.integer(j.index) > 0)
        panel, adds = (
            b_panel.at(real, k.index * b_stride),
            goes_on | resumes if resumes else goes_on,
        )
        microkernel(code, rows, panel, [block, *rest], c_rows, columns, adds)


def _length(k_range: KRange) -> int:
    """Every axis of K but the first is swept whole."""
    start, stop = k_range.bounds
    assert start == 0 and isinstance(stop, int)
    return stop


def _summed_in_chains(
    code: KernelBuilder,
    bounds: Range,
    term: Callable[[Integer, list[Value]], list[Value]],
    totals: list[Value],
    chains: int,
) -> list[Value]:
    """A tile of few sums would wait for each multiply-add, so it keeps several sets of them."""
    (start, stop), count = bounds, len(totals)
    if (
        chains > 1
        and isinstance(start, int)
        and isinstance(stop, int)
        and stop - start > 4 * chains
    ):
        whole = stop - (stop - start) % chains
        zeros = [code.constant(totals[0].type, 0)] * count * (chains - 1)
        with code.loop(start, whole, chains, totals + zeros) as k:
            sets = (term(k.index + n, k.carried[n * count :][:count]) for n in range(chains))
            k.carried = [total for each in sets for total in each]
        start, totals = whole, [reduce(add, k.carried[i::count]) for i in range(count)]
    with code.loop(start, stop, carried=totals) as k:
        k.carried = term(k.index, k.carried)
    return k.carried
