"""How threads divide a product C[M, N] = A[M, K] · B[K, N].

A is the nest's left side and B its right. The nest's last loop is N, the loops that move only A
are flattened into M, and the depths are K. Any other loop is *outer*, as in a stack of matrices.
The *epilogue* is the rest of the nest: the instructions that read C.
"""

from collections.abc import Callable, Sequence
from math import ceil, prod
from typing import NamedTuple

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.sweep import Scope, Sweep
from graphnet.schedule.nest import Access, Nest

Range = tuple[Integer, Integer]


class Division(NamedTuple):
    m_axes: tuple[int, ...]
    by_rows: bool  # whether each thread takes the same rows as in other kernels
    grid: tuple[int, int] = (1, 1)  # otherwise, the number of parts of M and of N


def m_axes(nest: Nest) -> tuple[int, ...]:
    strides = nest.sides[1].strides[:-1]
    return tuple(axis for axis, stride in enumerate(strides) if stride == 0)


def m_size(nest: Nest, capacity: int) -> int:
    axes = m_axes(nest)
    rows = capacity if nest.batched and 0 in axes else 1
    return rows * prod(nest.extents[axis] for axis in axes)


def adjacent_rows(nest: Nest) -> int:
    """The length of the runs of M along which A is contiguous."""
    axes = m_axes(nest)
    return nest.extents[axes[-1]] if axes and nest.sides[0].strides[axes[-1]] == 1 else 1


def splits_k(nest: Nest, setting: Setting, capacity: int) -> bool:
    """Whether K is so long, and C so small, that threads divide K.

    Each then reads only the rows, or the part of the weights, that its own core has written.
    """
    assert nest.product is not None
    depths, m = nest.product.depths, m_size(nest, capacity)
    k = prod(depth.extent for depth in depths)
    if nest.product.over_rows:
        n, terms = nest.extents[-1], capacity * k
        # Either the threads' copies of C move between cores, or the rows of A and B do.
        moves_less = 1 < setting.team <= terms * (m + n + min(m, n)) / (m * n)
        return moves_less or terms >= max(6 * min(m, n), 512)
    is_layer = nest.batched and len(nest.extents) == 2 and m_axes(nest) == (0,)
    is_long = k >= max(4 * m, 192 * setting.team)
    # In the reverse pass B is transposed, and each core already holds some of its columns.
    by_columns = (
        depths[0].right_stride == 1 and nest.extents[-1] >= 2 * setting.lanes * setting.team
    )
    return (
        is_layer
        and is_long
        and not by_columns
        and len(depths) == 1
        and setting.team > 1
        and nest.product.precision != "int8"
    )


def divide(
    nest: Nest, setting: Setting, capacity: int, whole_n: bool = False
) -> tuple[Division, int]:
    """The division, and the largest part of M that it leaves to one thread."""
    axes, m, team = m_axes(nest), m_size(nest, capacity), setting.team
    grid = (team, 1) if whole_n else _grid(nest, m, setting)
    owns_rows = any(output.batched for output in nest.accumulators) or 0 not in axes
    if nest.batched and (owns_rows or (grid[1] == 1 and setting.shares_evenly(capacity))):
        return Division(axes, True), m_size(nest, ceil(capacity / team))
    return Division(axes, False, grid), ceil(m / grid[0])


def _grid(nest: Nest, m: int, setting: Setting) -> tuple[int, int]:
    """The split of M and N that leaves the busiest thread the least to multiply and to fetch."""

    def cost(grid: tuple[int, int]) -> float:
        own_m = ceil(m / grid[0])
        own_n = ceil(nest.extents[-1] / setting.lanes / grid[1]) * setting.lanes
        if not nest.batched:
            return own_m * own_n + 4 * (own_m + own_n)
        # Rows lie in the cache of the core that owns them, and weights must be packed.
        moved = 10 * own_m + crossing * own_m * own_n if grid[1] > 1 else 4 * own_m
        return own_m * own_n + moved + 8 * own_n

    # An int8 sum is so quick that it matters if its result must then move to another core.
    assert nest.product is not None
    k = prod(depth.extent for depth in nest.product.depths)
    crossing = 10 / k if nest.product.precision == "int8" else 0

    team = setting.team
    return min(((team // ways, ways) for ways in range(1, team + 1) if team % ways == 0), key=cost)


class ThreadShare:
    """One thread's part of a product, inside a kernel."""

    def __init__(self, code: KernelBuilder, nest: Nest, division: Division):
        self._code, self._nest, self._division = code, nest, division
        self.sweep = Sweep(code, nest)
        self.outer: dict[int, Integer] = {}  # the present index of each outer loop
        self.ranges: list[Range] = [(0, extent) for extent in nest.extents[:-1]]
        rows: Range = (0, 0)
        if nest.batched:
            rows = code.own_rows(nest.lead) if division.by_rows else (0, code.rows(nest.lead))
            self.ranges[0] = (rows[0] * nest.extents[0], rows[1] * nest.extents[0])
        self.sweep.clear_accumulators(*rows)

    def n_range(self, unit: int) -> Range:
        code, (_, across) = self._code, self._division.grid
        return code.share(self._nest.extents[-1], code.thread % across, across, unit)

    def m_range(self, unit: int, extents: Sequence[int] | None = None) -> Range:
        """`extents` replaces those of all M's axes but the first."""
        code, (axes, _, (down, across)) = self._code, self._division
        inner = prod(extents or [self._nest.extents[axis] for axis in axes[1:]])
        start, stop = (end * inner for end in (self.ranges[axes[0]] if axes else (0, 1)))
        return (start, stop) if down == 1 else code.share(stop, code.thread // across, down, unit)

    def indices(self, m: Integer) -> dict[int, Integer]:
        """The index of each loop but the last, in row `m` of C."""
        axes = self._division.m_axes
        digits = unflatten(m, [self._nest.extents[axis] for axis in axes[1:]])
        return self.outer | dict(zip(axes, digits, strict=False))

    def start(self, access: Access, indices: dict[int, Integer]) -> Value:
        strides = access.strides
        moves = (index * strides[axis] for axis, index in indices.items() if strides[axis])
        return self.sweep.pointer(access, sum(moves))

    def epilogue(self, indices: dict[int, Integer], columns: Range, c_row: Value) -> None:
        """Runs the rest of the nest on one row of C. `c_row` is where its column 0 would be."""
        self.sweep.innermost(self._scope(indices), *columns, c_row)

    def strip_epilogue(
        self,
        indices_of: Callable[[Integer], dict[int, Integer]],
        rows: Integer,
        columns: Range,
        c: Value,
        pitch: int,
    ) -> None:
        """Runs the epilogue on `rows` rows of C, which lie `pitch` apart.

        The epilogue of an int8 product is one long chain of instructions, so it interleaves several
        rows.
        """
        code, nest = self._code, self._nest
        together = 1
        if nest.product and nest.product.precision == "int8" and not nest.accumulators:
            together = code.setting.target.registers // 8
        is_even = together == 1 or (isinstance(rows, int) and rows % together == 0)
        with code.loop(0, rows, together) as first:
            picks = [first.index + n for n in range(together)]
            picks = picks if is_even else [code.least(row, rows - 1) for row in picks]
            places = [(indices_of(row), c.at(code.real, row * pitch)) for row in picks]
            if together == 1:
                self.epilogue(places[0][0], columns, places[0][1])
            else:
                scopes = [self._scope(at)._replace(products=c_row) for at, c_row in places]
                self.sweep.side_by_side(scopes, *columns)

    def _scope(self, indices: dict[int, Integer]) -> Scope:
        scope = self.sweep.outermost
        for _, index in sorted(indices.items()):
            scope = self.sweep.inside(scope, index)
        return scope


def unflatten(count: Integer, extents: Sequence[int]) -> list[Integer]:
    """Splits `count` into an unbounded first index, and then one index for each extent."""
    digits: list[Integer] = []
    for extent in reversed(extents):
        digits.insert(0, count % extent)
        count //= extent
    return [count, *digits]
