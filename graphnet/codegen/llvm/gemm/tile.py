"""The register tile: a few lines by a few vectors of sums, kept in registers over the depth."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil
from operator import add
from typing import NamedTuple

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.gemm.division import Range
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting

_MAX_LINES = 8  # each takes a general register for its address
_MAX_VECTORS = 8
_FMA_LATENCY = 4


class Tile(NamedTuple):
    lines: int
    vectors: int


class Stretch(NamedTuple):
    """A range of one depth, and how far each step of it moves the two sides."""

    bounds: Range
    left_stride: int
    right_stride: int


def choose_tile(lines: int, columns: int, setting: Setting) -> Tile:
    """The one that takes the fewest cycles, at two loads and two FMAs a cycle."""
    vectors = ceil(columns / setting.lanes)

    def cycles(down: int, across: int) -> float:
        # The right side comes from the second-level cache, so its loads hinder the most.
        return max(down * across / 2, (down + across) / 2, _FMA_LATENCY) + across / 8 + 0.25

    def cost(tile: Tile) -> float:
        whole, rest = divmod(vectors, tile.vectors)
        a_strip = whole * cycles(*tile) + bool(rest) * cycles(tile.lines, rest)
        return (lines / tile.lines + 0.5 if lines > 48 else ceil(lines / tile.lines)) * a_strip

    tiles = [
        Tile(down, across)
        for down in range(1, min(lines, _MAX_LINES) + 1)
        for across in range(1, min(vectors, _MAX_VECTORS) + 1)
        if down * across + (across if down > 1 else 0) + 1 <= setting.target.registers
    ]
    return min(tiles, key=cost)


def for_panels(
    code: KernelBuilder, block: Range, extent: int, tile: Tile, body: Callable[[Integer, int], None]
) -> None:
    """Calls `body(column, columns)` for each tile's width. The last of all may be narrower."""
    width = tile.vectors * code.setting.lanes
    whole = extent - extent % width
    if whole:
        with code.loop(block[0], code.least(block[1], whole), width) as loop:
            body(loop.index, width)
    if whole < extent:
        with code.when(code.integer(block[1]) > whole):
            body(whole, extent - whole)


def multiply_tile(
    code: KernelBuilder,
    lefts: Sequence[Value],
    right: Value,
    depths: Sequence[Stretch],
    sums: Sequence[Value],
    columns: int,
    resumes: Value | None = None,
) -> None:
    """Each line has a pointer in `lefts` and in `sums`. If it `resumes`, it adds to the sums."""
    real, lanes = code.real, code.setting.lanes
    vector, starts = real.wide(lanes), range(0, columns, lanes)
    places = [line.at(real, start) for line in sums for start in starts]
    zero = code.constant(vector, 0)
    totals = [resumes.select(place.load(vector), zero) if resumes else zero for place in places]

    def summed(level: int, left: Integer, at: Integer, totals: list[Value]) -> list[Value]:
        if level == len(depths):
            row = [right.at(real, at + start).load(vector) for start in starts]
            factors = (line.at(real, left).load(real).splat(lanes) for line in lefts)
            pairs = zip(((a, b) for a in factors for b in row), totals, strict=True)
            return [a.intrinsic("fmuladd", b, total) for (a, b), total in pairs]
        bounds, left_stride, right_stride = depths[level]

        def term(k: Integer, totals: list[Value]) -> list[Value]:
            return summed(level + 1, left + k * left_stride, at + k * right_stride, totals)

        chains = _FMA_LATENCY // ceil(len(totals) / 2) if level == len(depths) - 1 else 1
        return _summed_in_chains(code, bounds, term, totals, chains)

    for place, total in zip(places, summed(0, 0, 0, totals), strict=True):
        place.store(total)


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
