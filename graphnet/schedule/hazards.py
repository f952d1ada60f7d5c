"""Finds which calls must wait for which: those that touch the same bytes, if one writes.

The CPU puts a barrier between such calls, and the GPU starts a new launch.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from graphnet.schedule.memory import Block, Buffer


class Touch(NamedTuple):
    """A call's use of a buffer."""

    buffer: Buffer
    writes: bool
    # Two touches with the same owner give each byte to the same thread, so they need no barrier.
    owner: Hashable = None


class Hazards:
    """Records the touches of calls that may run at the same time. Calls are known by number."""

    def __init__(self) -> None:
        self._by_block: defaultdict[Block, list[tuple[Touch, int]]] = defaultdict(list)
        self.touch_count = 0

    def add(self, touches: Iterable[Touch], call: int = 0) -> None:
        for touch in touches:
            self._by_block[touch.buffer.block].append((touch, call))
            self.touch_count += 1

    def awaited_by(self, touches: Iterable[Touch]) -> set[int]:
        """The recorded calls that must finish before a new call makes these touches."""
        return {
            call
            for (block, start, size, _), writes, owner in touches
            for (earlier, wrote, earlier_owner), call in self._by_block.get(block, ())
            if (writes or wrote)
            and start < earlier.start + earlier.size
            and earlier.start < start + size
            and (owner is None or owner != earlier_owner)
        }
