"""The vectorised loop, with its tail and its reductions."""

from collections.abc import Callable, Sequence

from graphnet.backends.llvm.code import Integer, Value
from graphnet.backends.llvm.kernel import Kernel
from graphnet.backends.llvm.spelling import spell
from graphnet.backends.nest import IDENTITY


def for_vectors(
    code: Kernel,
    start: Integer,
    stop: Integer,
    extent: int | None,
    body: Callable[[Integer, int], Sequence[Value] | None],
    combines: Sequence[str] = (),
) -> list[Value]:
    """Covers a range with `body(index, lanes)`, and reduces what it returns by `combines`.

    If the range is part of a known `extent`, cut at whole vectors, its tail is one short vector.
    That needs no mask, which is slow on some processors. Otherwise the tail is a scalar loop.
    """

    def cover(first: Integer, last: Integer, lanes: int) -> list[Value]:
        identities = [code.constant(code.real.wide(lanes), IDENTITY[op]) for op in combines]
        with code.loop(first, last, lanes, identities) as loop:
            loop.carried = combined(loop.carried, body(loop.index, lanes) or [])
        return [_horizontal(*pair) for pair in zip(combines, loop.carried, strict=True)]

    def combined(left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        return [
            spell(op, [a, b], code.real) for op, a, b in zip(combines, left, right, strict=True)
        ]

    lanes = code.setting.lanes
    if extent is None:
        whole = stop - (stop - start) % lanes
        return combined(cover(start, whole, lanes), cover(whole, stop, 1))
    tail = extent % lanes
    if tail == 0 or extent == tail:
        return cover(start, stop, tail or lanes)
    whole = extent - tail
    tail_start = whole if isinstance(start, int) else start.intrinsic("smax", whole)
    return combined(cover(start, code.least(stop, whole), lanes), cover(tail_start, stop, tail))


def _horizontal(op: str, vector: Value) -> Value:
    """Folds the vector in halves, in a fixed order."""
    code, lanes = vector.code, vector.type.lanes
    if lanes & (lanes - 1):
        filler = code.constant(vector.type, IDENTITY[op])
        wider = [min(lane, lanes) for lane in range(1 << lanes.bit_length())]
        vector = vector.shuffle(filler, wider)
    while (lanes := vector.type.lanes) > 2:
        halves = [vector.shuffle(vector, range(at, at + lanes // 2)) for at in (0, lanes // 2)]
        vector = spell(op, halves, vector.type)
    return vector if lanes == 1 else spell(op, vector.scalars(), vector.type)
