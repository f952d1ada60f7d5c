"""The vectorised loop, with its tail and its reductions."""

from collections.abc import Callable, Sequence

from graphnet.codegen.llvm.code import Integer, Value
from graphnet.codegen.llvm.elementwise import OPERATIONS
from graphnet.codegen.llvm.kernel import KernelBuilder
from graphnet.codegen.lowering import identity
from graphnet.schedule.nest import Output


def for_vectors(
    code: KernelBuilder,
    start: Integer,
    stop: Integer,
    extent: int | None,
    body: Callable[[Integer, int], Sequence[Value] | None],
    outputs: Sequence[Output] = (),
    lanes: int | None = None,
) -> list[Value]:
    """Covers a range with `body(index, lanes)`, which returns a term for each of `outputs`.

    If the range is part of a known `extent`, cut at whole vectors, its tail is one short vector.
    That needs no mask, which is slow on some processors. Otherwise the tail is a scalar loop.
    """

    def cover(first: Integer, last: Integer, lanes: int) -> list[Value]:
        identities = [_neutral(code, output, lanes) for output in outputs]
        with code.loop(first, last, lanes, identities) as loop:
            loop.carried = joined(loop.carried, body(loop.index, lanes) or [])
        return loop.carried

    def joined(left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        return [combined(*each) for each in zip(outputs, left, right, strict=True)]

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


def starting(code: KernelBuilder, output: Output, lanes: int) -> Value:
    """What an accumulator holds before its first term."""
    return code.constant(code.type_of(output.dtype).wide(lanes), identity(output))


def _neutral(code: KernelBuilder, output: Output, lanes: int) -> Value:
    """Like `starting`, but −0 for a sum: LLVM can drop x + (−0), and must keep x + 0."""
    return code.constant(code.type_of(output.dtype).wide(lanes), identity(output) or -0.0)


def combined(output: Output, a: Value, b: Value) -> Value:
    """Combines two values as `output` does. `b` may have fewer lanes than `a`."""
    return OPERATIONS[output.combine](a, _widened(output, b, a.type.lanes))


def horizontal(output: Output, vector: Value) -> Value:
    """Reduces a vector to a scalar by folding it in halves, in a fixed order."""
    vector = _widened(output, vector, 1 << (vector.type.lanes - 1).bit_length())
    while (lanes := vector.type.lanes) > 2:
        halves = (vector.shuffle(vector, range(at, at + lanes // 2)) for at in (0, lanes // 2))
        vector = combined(output, *halves)
    return vector if lanes == 1 else combined(output, *vector.scalars())


def _widened(output: Output, vector: Value, lanes: int) -> Value:
    if vector.type.lanes == lanes:
        return vector
    used, vector = vector.type.lanes, vector.splat(max(vector.type.lanes, 2))
    filler = vector.code.constant(vector.type, identity(output))
    return vector.shuffle(filler, [i if i < used else vector.type.lanes for i in range(lanes)])
