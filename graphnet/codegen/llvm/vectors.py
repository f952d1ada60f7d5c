"""The vectorised loop, with its tail and its reductions."""

from collections.abc import Callable, Sequence

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.elementwise import spell
from graphnet.codegen.llvm.kernel import KernelBuilder
from graphnet.schedule.nest import IDENTITY


def for_vectors(
    code: KernelBuilder,
    start: Integer,
    stop: Integer,
    extent: int | None,
    body: Callable[[Integer, int], Sequence[Value] | None],
    combines: Sequence[str] = (),
    lanes: int | None = None,
) -> list[Value]:
    """Covers a range with `body(index, lanes)`, and combines what it returns, lane by lane.

    If the range is part of a known `extent`, cut at whole vectors, its tail is one short vector.
    That needs no mask, which is slow on some processors. Otherwise the tail is a scalar loop.
    """

    def cover(first: Integer, last: Integer, lanes: int) -> list[Value]:
        identities = [code.constant(code.real.wide(lanes), IDENTITY[op]) for op in combines]
        with code.loop(first, last, lanes, identities) as loop:
            loop.carried = joined(loop.carried, body(loop.index, lanes) or [])
        return loop.carried

    def joined(left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        return [combined(*each) for each in zip(combines, left, right, strict=True)]

    lanes = lanes or code.setting.lanes
    if extent is None:
        whole = stop - (stop - start) % lanes
        return joined(cover(start, whole, lanes), cover(whole, stop, 1))
    tail = extent % lanes
    if tail == 0 or extent == tail:
        return cover(start, stop, tail or lanes)
    whole = extent - tail
    tail_start = whole if isinstance(start, int) else start.intrinsic("smax", whole)
    return joined(cover(start, code.least(stop, whole), lanes), cover(tail_start, stop, tail))


def combined(op: str, a: Value, b: Value) -> Value:
    """`b` may have fewer lanes."""
    return spell(op, [a, _widened(op, b, a.type.lanes)], a.type)


def horizontal(op: str, vector: Value) -> Value:
    """Folds the vector in halves, in a fixed order."""
    vector = _widened(op, vector, 1 << (vector.type.lanes - 1).bit_length())
    while (lanes := vector.type.lanes) > 2:
        halves = (vector.shuffle(vector, range(at, at + lanes // 2)) for at in (0, lanes // 2))
        vector = combined(op, *halves)
    return vector if lanes == 1 else combined(op, *vector.scalars())


def _widened(op: str, vector: Value, lanes: int) -> Value:
    if vector.type.lanes == lanes:
        return vector
    used, vector = vector.type.lanes, vector.splat(max(vector.type.lanes, 2))
    filler = vector.code.constant(vector.type, IDENTITY[op])
    return vector.shuffle(filler, [i if i < used else vector.type.lanes for i in range(lanes)])
