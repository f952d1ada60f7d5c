"""Chooses, by fixed rules, how a product is cut into tiles, blocks and threads' shares.

A product's axes have three roles. Its last loop gives the *columns*, which vectors run along.
The loops along which only the left side moves are flattened into *lines*. Any others are *outer*.
"""

from math import ceil, prod
from typing import NamedTuple

from graphnet.backends.llvm.kernel import Setting
from graphnet.backends.nest import Nest

_BLOCK_BYTES = 160 * 1024  # of the right side, to stay in the second-level cache
_MAX_DEPTH = 2048  # a longer sum is cut into slabs,
_SLAB_DEPTH = 512  # of about this many terms
_MAX_LINES = 8  # each takes a general register for its address
_FMA_LATENCY = 4


class Tiling(NamedTuple):
    nest: Nest
    line_axes: tuple[int, ...]
    lines: int  # in a register tile
    vectors: int  # across it
    block: int  # the columns that are packed together
    slab: int | None  # the part of the first depth that is packed together; None for all
    packs: bool
    by_rows: bool  # threads take the rows that they take in other kernels,
    grid: tuple[int, int]  # or else divide the lines and the columns so many ways
    packed_size: int  # scratch elements
    sums_size: int


def choose_tiling(nest: Nest, setting: Setting, capacity: int) -> Tiling:
    product = nest.product
    assert product is not None
    *extents, columns = (nest.extents[0] * (capacity if nest.batched else 1), *nest.extents[1:])
    line_axes = tuple(axis for axis in range(len(extents)) if product.right.strides[axis] == 0)
    lines = prod(extents[axis] for axis in line_axes)

    must_own_rows = any(output.batched for output in nest.accumulators) or 0 not in line_axes
    grid = (1, 1) if nest.batched and must_own_rows else _grid(lines, columns, setting)
    by_rows = nest.batched and (must_own_rows or (grid[1] == 1 and capacity >= 4 * setting.team))
    own_lines = ceil(lines / (setting.team if by_rows and 0 in line_axes else grid[0]))
    tile_lines, vectors = _tile(own_lines, ceil(columns / setting.lanes / grid[1]), setting)
    width = vectors * setting.lanes

    first = product.depths[0].extent * (capacity if product.over_rows else 1)
    rest = prod(depth.extent for depth in product.depths[1:])
    slab = max(_SLAB_DEPTH // rest, 1) if first * rest > _MAX_DEPTH else None
    depth = (slab or first) * rest

    panels = ceil(columns / width / grid[1])
    blocks = ceil(panels / max(_BLOCK_BYTES // (depth * width * setting.itemsize), 1))
    block = ceil(panels / blocks) * width
    is_dense = product.depths[-1].right_stride <= width
    packs = product.right.strides[-1] != 1 or not (is_dense or own_lines <= 2 * tile_lines)
    waiting_lines = lines + tile_lines if slab else tile_lines
    return Tiling(
        nest,
        line_axes,
        tile_lines,
        vectors,
        block,
        slab,
        packs,
        by_rows,
        (1, 1) if by_rows else grid,
        packed_size=setting.padded(depth * block * packs),
        sums_size=setting.padded(waiting_lines * block),
    )


def _grid(lines: int, columns: int, setting: Setting) -> tuple[int, int]:
    """The division that leaves the busiest thread the least to multiply and to fetch."""

    def cost(grid: tuple[int, int]) -> float:
        own_lines = ceil(lines / grid[0])
        own_columns = ceil(columns / setting.lanes / grid[1]) * setting.lanes
        return own_lines * own_columns + 4 * own_lines + 4 * own_columns

    team = setting.team
    return min(((team // n, n) for n in range(1, team + 1) if team % n == 0), key=cost)


def _tile(lines: int, vectors: int, setting: Setting) -> tuple[int, int]:
    """The register tile that takes the fewest cycles, at two loads and two FMAs a cycle."""

    def cycles(down: int, across: int) -> float:
        return max(down * across / 2, (down + across) / 2, _FMA_LATENCY) + (down + across) / 16

    def cost(tile: tuple[int, int]) -> float:
        down, across = tile
        whole, left_over = divmod(vectors, across)
        a_strip = whole * cycles(down, across) + bool(left_over) * cycles(down, left_over)
        return ceil(lines / down) * a_strip

    tiles = [
        (down, across)
        for down in range(1, min(lines, _MAX_LINES) + 1)
        for across in range(1, min(vectors, 8) + 1)
        if down * across + min(down, across) + 1 <= setting.target.registers
        and (down == 1 or down * across + across + 1 <= setting.target.registers)
    ]
    return min(tiles, key=cost)
