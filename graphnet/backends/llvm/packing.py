"""Copies part of a product's right side into a panel that a tile can read in order."""

from collections.abc import Sequence

from graphnet.backends.llvm.code import Integer, Value
from graphnet.backends.llvm.kernel import Kernel

# A depth's range, its stride in the source and its stride in the panel.
PackedAxis = tuple[tuple[Integer, Integer], int, int]


def pack_panel(
    code: Kernel, source: Value, panel: Value, axes: Sequence[PackedAxis], columns: int, stride: int
) -> None:
    """Lanes past the last column hold anything, since their sums are ignored."""
    real, lanes = code.real, code.setting.lanes
    if not axes:
        for first in range(0, columns, lanes):
            width = lanes if stride == 1 else min(lanes, columns - first)
            vector = source.at(real, first * stride).load(real.wide(width), stride)
            panel.at(real, first).store(vector)
        return

    ((start, stop), source_stride, panel_stride), *inner = axes
    if not inner and source_stride == 1 and stride != 1:
        whole = stop - (stop - start) % lanes
        with code.loop(start, whole, lanes) as k:
            places = source.at(real, k.index), panel.at(real, k.index * panel_stride)
            _pack_transposed(code, *places, columns, stride, panel_stride)
        start = whole
    if isinstance(start, int) and start == stop:
        return
    with code.loop(start, stop) as k:
        places = source.at(real, k.index * source_stride), panel.at(real, k.index * panel_stride)
        pack_panel(code, *places, inner, columns, stride)


def _pack_transposed(
    code: Kernel, source: Value, panel: Value, columns: int, stride: int, panel_stride: int
) -> None:
    """The source runs along the depth, so squares of it are turned over in registers."""
    real, lanes = code.real, code.setting.lanes
    with code.loop(0, columns, lanes) as loop:
        picks = [code.least(loop.index + lane, columns - 1) for lane in range(lanes)]
        square = [source.at(real, pick * stride).load(real.wide(lanes)) for pick in picks]
        for k, vector in enumerate(_transposed(square)):
            panel.at(real, loop.index + k * panel_stride).store(vector)


def _transposed(square: list[Value]) -> list[Value]:
    """Swaps the two off-diagonal halves, then the quarters within each half, and so on."""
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
