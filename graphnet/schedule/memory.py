"""Decides where each tensor lies in memory.

A buffer is an offset into a block, and only the runtime knows a block's address. Temporary tensors
share one block, the arena, according to their lifetimes. So no kernel allocates.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np

from graphnet.ir import Tensor
from graphnet.ir.dtypes import numpy_dtype
from graphnet.schedule.schedule import Schedule

ALIGNMENT = 64  # a cache line, and the widest vector
_WORTH_REPACKING = 2**26  # bytes of arena, above which a slower but tighter packing is tried
_SMALL = 2048  # elements, up to which a buffer without rows is never reused
_STAYS_IN_CACHE = 2**22  # bytes of a buffer, up to which it may still be in a cache when reused


class Space(Enum):
    """Who provides a block, and for how long it holds its values."""

    ARRAY = auto()  # the model's array of that name
    LITERAL = auto()  # a constant array, named by its tensor
    PREPARED = auto()  # made from fixed arrays when they change, and shared by all executables
    INPUT = auto()  # one run's input of that name
    DATA = auto()  # the caller's data set, from which batches are gathered
    WORK = auto()  # an executable's own memory, which starts as zeros


class Block(NamedTuple):
    """One allocation."""

    space: Space
    name: Hashable
    size: int = 0  # in bytes; 0 where the caller's memory may have any size


class Buffer(NamedTuple):
    """A range of a block's bytes."""

    block: Block
    start: int
    size: int
    dtype: np.dtype[Any]

    @classmethod
    def whole(cls, space: Space, name: Hashable, size: int, dtype: np.dtype[Any]) -> "Buffer":
        """A buffer that fills a block of its own."""
        return cls(Block(space, name, size), 0, size, dtype)


@dataclass(frozen=True)
class MemoryPlan:
    """The buffers of a schedule, with room for `capacity` rows."""

    buffers: dict[Tensor | str, Buffer]  # of each tensor in memory, and each array by its name
    capacity: int

    @property
    def size(self) -> int:
        """The bytes that one executable needs for its inputs and its arena."""
        blocks = {buffer.block for buffer in self.buffers.values()}
        return sum(block.size for block in blocks if block.space in (Space.INPUT, Space.WORK))


def plan_memory(schedule: Schedule, capacity: int) -> MemoryPlan:
    """Assigns a buffer to everything that the kernels read and write."""

    def size_of(tensor: Tensor) -> int:
        rows = schedule.capacity_of(tensor.lead, capacity)
        return rows * tensor.row_size * dtype_of(tensor).itemsize

    def dtype_of(tensor: Tensor) -> np.dtype[Any]:
        return numpy_dtype(tensor.dtype, schedule.dtype)

    def whole(space: Space, name: Hashable, tensor: Tensor) -> Buffer:
        return Buffer.whole(space, name, size_of(tensor), dtype_of(tensor))

    buffers: dict[Tensor | str, Buffer] = {}
    reads = [kernel.reads for kernel in schedule.kernels]
    for tensor in (*(x for each in reads for x in each), *schedule.results.values()):
        if tensor.op == "literal":
            buffers[tensor] = whole(Space.LITERAL, tensor, tensor)
        elif tensor.op in ("input", "array"):
            buffers[tensor] = whole(Space[tensor.op.upper()], tensor.attrs["name"], tensor)
    for kernel in schedule.kernels:
        buffers |= {name: whole(Space.ARRAY, name, x) for name, x in kernel.writes.items()}

    arena, prepared = _Arena(trains=bool(schedule.update)), _Arena()
    for tensor in (x for kernel in schedule.prepare for x in kernel.stores):
        prepared.allocate(tensor, size_of(tensor))
    expiring = _last_uses(schedule, reads)
    for number in range(len(schedule.prepare), len(schedule.kernels)):
        for tensor in schedule.kernels[number].stores:
            arena.allocate(tensor, size_of(tensor))
        for tensor in expiring[number]:
            arena.free(tensor)

    for space, name, part in [(Space.WORK, "arena", arena), (Space.PREPARED, schedule, prepared)]:
        starts, size = part.layout()
        block = Block(space, name, size)
        buffers |= {x: Buffer(block, at, size_of(x), dtype_of(x)) for x, at in starts.items()}
    return MemoryPlan(buffers, capacity)


def _last_uses(schedule: Schedule, reads: list[list[Tensor]]) -> dict[int, list[Tensor]]:
    """Maps each kernel's number to the tensors that nothing needs after it."""
    # A loop's buffers last until its end, since its threads run on without barriers.
    loop_ends = {kernel.loop: n for n, kernel in enumerate(schedule.kernels) if kernel.loop}
    last_use = {
        tensor: loop_ends[kernel.loop] if kernel.loop else number
        for number, kernel in enumerate(schedule.kernels)
        for tensor in (*kernel.stores, *reads[number])
    }
    kept = {*schedule.results.values(), schedule.guard}
    expiring = defaultdict(list)
    for tensor, number in last_use.items():
        if tensor not in kept:
            expiring[number].append(tensor)
    return expiring


class _Arena:
    """A first-fit allocator, with a separate region for each kind of buffer."""

    def __init__(self, trains: bool = False) -> None:
        self._trains = trains
        self._kinds: dict[Tensor, Hashable] = {}
        self._regions: defaultdict[Hashable, _Region] = defaultdict(_Region)
        self._spans: dict[Tensor, range] = {}
        self._clock = count()  # It ticks at each `allocate` and `free`.
        self._taken: dict[Tensor, int] = {}
        self._freed: dict[Tensor, int] = {}

    def allocate(self, tensor: Tensor, size: int) -> None:
        if tensor not in self._spans:  # Several kernels may write parts of one buffer.
            kind = self._kinds[tensor] = _kind_of(tensor, size, self._trains)
            self._spans[tensor] = self._regions[kind].take(size + -size % ALIGNMENT)
            self._taken[tensor] = next(self._clock)

    def free(self, tensor: Tensor) -> None:
        if tensor in self._spans:
            self._regions[self._kinds[tensor]].give_back(self._spans[tensor])
            self._freed[tensor] = next(self._clock)

    def layout(self) -> tuple[dict[Tensor, int], int]:
        """Where each tensor starts once the regions lie end to end, and their total size."""
        if None in self._regions and self._regions[None].size > _WORTH_REPACKING:
            self._repack(self._regions[None], [x for x in self._spans if self._kinds[x] is None])
        *bounds, size = accumulate((region.size for region in self._regions.values()), initial=0)
        starts = dict(zip(self._regions, bounds, strict=True))
        return {x: starts[self._kinds[x]] + span.start for x, span in self._spans.items()}, size

    def _repack(self, region: "_Region", tensors: list[Tensor]) -> None:
        """Places the buffers again, largest first, and keeps that layout if it is smaller.

        In the first layout, a small buffer with a long life can keep a large one out of a wide gap.
        """
        tensors, end = sorted(tensors, key=lambda x: -len(self._spans[x])), next(self._clock)
        facts = [(len(self._spans[x]), self._taken[x], self._freed.get(x, end)) for x in tensors]
        sizes, taken, freed = np.array(facts, np.int64).T
        starts = np.zeros_like(sizes)
        for n in range(1, len(tensors)):
            overlapping = np.flatnonzero((taken[:n] < freed[n]) & (taken[n] < freed[:n]))
            overlapping = overlapping[np.argsort(starts[overlapping])]
            gap_starts = np.maximum.accumulate(
                np.append(0, starts[overlapping] + sizes[overlapping])
            )
            fits = np.append(starts[overlapping] - gap_starts[:-1] >= sizes[n], True)
            starts[n] = gap_starts[fits.argmax()]
        if (size := int((starts + sizes).max())) < region.size:
            region.size = size
            self._spans |= {
                x: range(at, at + len(self._spans[x]))
                for x, at in zip(tensors, starts.tolist(), strict=True)
            }


def keeps_zeros(tensor: Tensor) -> bool:
    """Whether parts of its buffer are never written, and must keep the arena's initial zeros."""
    return tensor.op == "pad" or bool(tensor.attrs.get("gaps"))


def _kind_of(tensor: Tensor, size: int, trains: bool) -> Hashable:
    """Only buffers of one kind may reuse each other's bytes."""
    # Only equal pads share bytes, so their padding stays zero and no kernel need write it.
    if tensor.op == "pad":
        return tensor.type, tensor.operands[0].dims, tensor.attrs["starts"], tensor.attrs["steps"]
    if tensor.attrs.get("gaps"):
        return tensor.type, tensor.attrs["gaps"]
    # Reusing a small buffer would save little, and would make threads wait for one another.
    if not tensor.batched and tensor.row_size <= _SMALL:
        return tensor
    # Threads divide equal buffers alike, so each reuses bytes that lie in its own core's cache.
    return (tensor.lead, size) if trains and size <= _STAYS_IN_CACHE else None


class _Region:
    """A range of bytes that grows on demand, and keeps a list of its free gaps."""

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
