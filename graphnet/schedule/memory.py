"""The arena: each buffer's lifetime becomes an offset in one block of memory."""

from bisect import insort
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate

from graphnet.ir import Tensor
from graphnet.schedule.schedule import Schedule

ALIGNMENT = 64  # a cache line, and the widest vector
_SMALL = 2048  # elements


@dataclass(frozen=True)
class MemoryPlan:
    spans: dict[Tensor, range]  # the bytes of each input and stored tensor
    size: int


def plan_memory(schedule: Schedule, capacity: int) -> MemoryPlan:
    """Gives each buffer the lowest gap that is free for its whole life, for `capacity` rows."""
    last_use = {
        tensor: kernel for kernel in schedule.kernels for tensor in (*kernel.stores, *kernel.reads)
    }
    kept = {*schedule.results.values(), schedule.guard, *schedule.fixed}
    expiring = defaultdict(list)
    for tensor, kernel in last_use.items():
        if tensor not in kept:
            expiring[kernel].append(tensor)

    regions: defaultdict[Hashable, _Region] = defaultdict(_Region)
    spans: dict[Tensor, range] = {}

    def allocate(tensor: Tensor) -> None:
        size = tensor.row_size * (capacity if tensor.batched else 1) * schedule.dtype.itemsize
        spans[tensor] = regions[_kind_of(tensor)].take(size + -size % ALIGNMENT)

    for tensor in schedule.inputs.values():
        allocate(tensor)
    for kernel in schedule.kernels:
        for tensor in kernel.stores:
            allocate(tensor)
        for tensor in expiring[kernel]:
            if tensor in spans:
                regions[_kind_of(tensor)].give_back(spans[tensor])

    *bounds, size = accumulate((region.size for region in regions.values()), initial=0)
    starts = dict(zip(regions, bounds, strict=True))
    for tensor, span in spans.items():
        start = starts[_kind_of(tensor)]
        spans[tensor] = range(start + span.start, start + span.stop)
    return MemoryPlan(spans, size)


def _kind_of(tensor: Tensor) -> Hashable:
    """Only buffers of one kind take turns in the same bytes."""
    if tensor.op == "pad":  # The arena starts as zeros, so no kernel need ever write the padding.
        return tensor.shape, tensor.operands[0].dims, tensor.attrs["starts"], tensor.attrs["steps"]
    # To reuse a small buffer would save little, and make threads wait for one another.
    return tensor if not tensor.batched and tensor.row_size <= _SMALL else None


class _Region:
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
