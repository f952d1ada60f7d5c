"""Unrolls a small window, as pooling has, so that its sums are made in registers."""

from functools import reduce
from itertools import product
from math import prod
from operator import mul

from graphnet.ir import Dims
from graphnet.schedule.nest import Access, Instruction, Nest, Output

_LARGEST_WINDOW = 9
_MOST_INSTRUCTIONS = 120


def with_window_unrolled(nest: Nest) -> Nest:
    """Unrolls the few short loops just outside the innermost one, if the nest accumulates."""
    start = len(nest.extents) - 1
    most_taps = min(_LARGEST_WINDOW, _MOST_INSTRUCTIONS // len(nest.instructions))
    while start > 1 and prod(nest.extents[start - 1 : -1]) <= most_taps:
        start -= 1
    has_lookups = any(access.lookup for access in nest.accesses)
    if not nest.extents[start:-1] or not nest.accumulators or has_lookups:
        return nest
    return _Unroller(nest, start).unrolled()


class _Unroller:
    def __init__(self, nest: Nest, start: int):
        self._nest, self._start = nest, start
        self._instructions: dict[Instruction, int] = {}

    def unrolled(self) -> Nest:
        nest = self._nest
        terms: dict[tuple[Output, Access], list[int]] = {}
        for tap in product(*map(range, nest.extents[self._start : -1])):
            values: list[int] = []
            for old in nest.instructions:
                operands = tuple(values[operand] for operand in old.operands)
                access = old.access and self._at(old.access, tap)
                values.append(self._emit(old._replace(operands=operands, access=access)))
            for output in nest.outputs:
                place = self._at(output.access, tap)
                terms.setdefault((output, place), []).append(values[output.value])
        outputs = tuple(self._output(*key, values) for key, values in terms.items())
        return nest._replace(
            extents=self._outside(nest.extents),
            instructions=tuple(self._instructions),
            outputs=outputs,
        )

    def _output(self, output: Output, place: Access, terms: list[int]) -> Output:
        def combined(a: int, b: int) -> int:
            return self._emit(Instruction(output.combine, (a, b), dtype=output.dtype))

        total = reduce(combined, terms)
        combine = "store" if self._fills_once(output) else output.combine
        return output._replace(combine=combine, value=total, access=place)

    def _fills_once(self, output: Output) -> bool:
        """Whether each element gets exactly one value after unrolling, and so needs no clearing."""
        nest, strides = self._nest, output.access.strides
        if output.batched != nest.batched or 0 in self._outside(strides):
            return False
        filled = 1
        for stride, extent in sorted(zip(strides, nest.extents, strict=True)):
            if stride == filled:
                filled *= extent
            elif stride:
                return False
        return filled == output.row_size

    def _at(self, access: Access, tap: Dims) -> Access:
        moved = sum(map(mul, tap, access.strides[self._start :]))
        return access._replace(strides=self._outside(access.strides), offset=access.offset + moved)

    def _outside(self, by_loop: Dims) -> Dims:
        return (*by_loop[: self._start], by_loop[-1])

    def _emit(self, instruction: Instruction) -> int:
        return self._instructions.setdefault(instruction, len(self._instructions))
