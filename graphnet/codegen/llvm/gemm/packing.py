"""Copies part of A or B into a panel that the microkernel can read in order."""

from collections.abc import Callable, Sequence

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.gemm.tile import KRange
from graphnet.codegen.llvm.kernel import KernelBuilder


def pack_panel(
    code: KernelBuilder,
    source: Value,
    panel: Value,
    moves: Sequence[KRange],
    columns: int,
    stride: int,
) -> None:
    """Copies `columns` columns, `stride` apart, into a panel.

    In each move, `a_stride` is the source's and `b_stride` the panel's. Lanes past the last column
    hold garbage.
    """
    real, lanes = code.real, code.setting.lanes
    if stride != 1:
        pack_across(code, lambda column: source.at(real, column * stride), panel, moves, columns)
        return

    def copy(at: Integer, to: Integer) -> None:
        for first in range(0, columns, lanes):
            panel.at(real, to + first).store(source.at(real, at + first).load(real.wide(lanes)))

    for_moves(code, moves, copy)


def pack_across(
    code: KernelBuilder,
    source_of: Callable[[Integer], Value],
    panel: Value,
    moves: Sequence[KRange],
    columns: Integer,
    lanes: int | None = None,
) -> None:
    """Packs columns that each start at an address of their own.

    Where the source runs along K, squares of it are transposed in registers.
    """
    real, lanes = code.real, lanes or code.setting.lanes
    *outer, ((start, stop), source_stride, panel_stride) = moves
    whole = stop - (stop - start) % lanes if source_stride == 1 else start
    rest = stop - whole
    with code.loop(0, columns, lanes) as group:
        sources = [source_of(code.least(group.index + lane, columns - 1)) for lane in range(lanes)]

        def copy_square(at: Integer, to: Integer, k: Integer, terms: int) -> None:
            square = [each.at(real, at + k).load(real.wide(lanes)) for each in sources]
            for i, vector in enumerate(transposed(square)[:terms]):
                panel.at(real, to + group.index + (k + i) * panel_stride).store(vector)

        def copy(at: Integer, to: Integer) -> None:
            with code.loop(start, whole, lanes) as k:
                copy_square(at, to, k.index, lanes)
            if source_stride == 1 and isinstance(rest, int) and rest > lanes // 4:
                copy_square(at, to, whole, rest)
                return
            with code.loop(whole, stop) as k:
                picks = [each.at(real, at + k.index * source_stride).load(real) for each in sources]
                panel.at(real, to + group.index + k.index * panel_stride).store(code.vector(picks))

        for_moves(code, outer, copy)


def for_moves(
    code: KernelBuilder,
    moves: Sequence[KRange],
    body: Callable[[Integer, Integer], None],
    at: Integer = 0,
    to: Integer = 0,
) -> None:
    if not moves:
        body(at, to)
        return
    bounds, source_stride, panel_stride = moves[0]
    with code.loop(*bounds) as k:
        for_moves(code, moves[1:], body, at + k.index * source_stride, to + k.index * panel_stride)


def transposed(square: list[Value]) -> list[Value]:
    """Transposes vectors by swapping the off-diagonal halves, then the quarters, and so on."""
    lanes = len(square)
    span = lanes // 2
    while span:
        low = [lanes + lane - span if lane & span else lane for lane in range(lanes)]
        high = [pick + span for pick in low]
        for i in (i for i in range(lanes) if not i & span):
            a, b = square[i], square[i + span]
            square[i], square[i + span] = a.shuffle(b, low), a.shuffle(b, high)
        span //= 2
    return square
