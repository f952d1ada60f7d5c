"""The arena: each buffer's lifetime becomes an offset in one block of memory."""

from bisect import insort
from collections import defaultdict
from dataclasses import dataclass

from graphnet.compiler.schedule import Schedule
from graphnet.ir import Tensor

ALIGNMENT = 64  # a cache line, and the widest vector


@dataclass(frozen=True)
class MemoryPlan:
    spans: dict[Tensor, range]  # the bytes of each input and stored tensor
    size: int


def plan_memory(schedule: Schedule, capacity: int) -> MemoryPlan:
    """Gives each buffer the lowest gap that is free for its whole life, for `capacity` rows."""
    last_use = {tensor: step for step in schedule.steps for tensor in (*step.stores, *step.reads)}
    # To reuse a small buffer would save little, and make threads wait for one another.
    small = [
        x for step in schedule.steps for x in step.stores if not x.batched and x.row_size <= 2048
    ]
    kept = {*schedule.results.values(), schedule.guard, *schedule.fixed, *small}
    expiring = defaultdict(list)
    for tensor, step in last_use.items():
        if tensor not in kept:
            expiring[step].append(tensor)

    arena = _Arena()
    spans: dict[Tensor, range] = {}

    def allocate(tensor: Tensor) -> None:
        size = tensor.row_size * (capacity if tensor.batched else 1) * schedule.dtype.itemsize
        spans[tensor] = arena.take(size + -size % ALIGNMENT)

    for tensor in (*schedule.inputs.values(), *small):
        allocate(tensor)
    for step in schedule.steps:
        for tensor in step.stores:
            if tensor not in spans:
                allocate(tensor)
        for tensor in expiring[step]:
            if tensor in spans:
                arena.give_back(spans[tensor])
    return MemoryPlan(spans, arena.size)


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[range] = []  # in order, and never adjacent

    def take(self, size: int) -> range:
        gap = next((gap for gap in self._gaps if len(gap) >= size or gap.stop == self.size), None)
        start = self.size if gap is None else gap.start
        if gap is not None:
            at = self._gaps.index(gap)
            self._gaps[at : at + 1] = [gap[size:]] if len(gap) > size else []
        self.size = max(self.size, start + size)
        return range(start, start + size)

    def give_back(self, span: range) -> None:
        for gap in [gap for gap in self._gaps if span.start == gap.stop or span.stop == gap.start]:
            self._gaps.remove(gap)
            span = range(min(span.start, gap.start), max(span.stop, gap.stop))
        insort(self._gaps, span, key=lambda gap: gap.start)
