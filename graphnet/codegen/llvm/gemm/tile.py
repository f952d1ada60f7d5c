"""The shape of the tile of C that the microkernel keeps in registers."""

from collections.abc import Callable
from math import ceil, gcd
from typing import NamedTuple

from graphnet.codegen.llvm.code import Integer
from graphnet.codegen.llvm.gemm.division import Range
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting

_MAX_MR = 8  # Each row of a tile needs a general register for its address.
_MAX_VECTORS = 8
_MAX_FOLD = 4
FMA_LATENCY = 4


class Tile(NamedTuple):
    mr: int
    vectors: int  # along N


class KRange(NamedTuple):
    """A range of one axis of K, and how far each step of it moves A and B."""

    bounds: Range
    a_stride: int
    b_stride: int


def fold_of(columns: int, lanes: int, adjacent: int = _MAX_FOLD) -> int:
    """How many of A's `adjacent` numbers the last vector of these columns can take at once."""
    room = lanes // max(columns % lanes or lanes, 2)
    return gcd(1 << max(room, 1).bit_length() - 1, adjacent, _MAX_FOLD)


def choose_tile(
    m: int,
    n: int,
    setting: Setting,
    width: int | None = None,
    adjacent: int = 1,
    folds_k: bool = False,
    run: int = 0,
) -> Tile:
    """The tile that takes the fewest cycles, at two loads and two FMAs a cycle.

    `width`, if given, fixes its number of vectors. The rows of A lie side by side in runs of
    `adjacent`, or with `folds_k` its terms do. A strip that stays within a `run` of M computes its
    rows' addresses faster.
    """
    vectors = ceil(n / setting.lanes)

    def sums(down: int, across: int, is_last: bool) -> int:
        fold = fold_of(n, setting.lanes, gcd(adjacent, down)) if is_last else 1
        return down * (across - 1) + down // fold

    def cycles(down: int, across: int, is_last: bool) -> float:
        # B comes from the second-level cache, so its loads hinder the most.
        saved = down - down / fold_of(n, setting.lanes) if folds_k and is_last else 0
        busiest = max(sums(down, across, is_last) - saved, down + across) / 2
        return max(busiest, FMA_LATENCY) + across / 8 + 0.25

    def cost(tile: Tile) -> float:
        whole, rest = divmod(vectors - 1, tile.vectors)
        per_strip = whole * cycles(*tile, False) + cycles(tile.mr, rest + 1, True)
        per_strip *= 1.04 if run % tile.mr else 1
        per_strip *= 1.01 if whole and vectors % tile.vectors else 1  # a second microkernel
        return (m / tile.mr + 0.5 if m > 128 else ceil(m / tile.mr)) * per_strip

    def fits(down: int, across: int) -> bool:
        of_a = down if folds_k and setting.target.is_arm else 1  # Arm keeps a vector for each row.
        registers = sums(down, across, across == vectors) + (across if down > 1 else 0) + of_a
        return registers <= setting.target.registers

    tiles = [
        Tile(down, across)
        for down in range(1, min(m, _MAX_MR) + 1)
        for across in ([width] if width else range(1, min(vectors, _MAX_VECTORS) + 1))
        if fits(down, across)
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
