"""Finds where threads must meet: before a call that uses memory which another thread has used."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from graphnet.backends.llvm.library import Recipe

_REMEMBERED = 64  # touches since the last barrier; past that, one more barrier is cheap


class Touch(NamedTuple):
    """Bytes that a call uses. With one `owner`, two calls give each byte to the same thread."""

    start: int
    stop: int
    writes: bool
    owner: Hashable

    @classmethod
    def of(cls, array: NDArray[Any], writes: bool, owner: Hashable) -> "Touch":
        start = array.ctypes.data
        return cls(start, start + array.nbytes, writes, owner)

    def depends_on(self, other: "Touch") -> bool:
        return self.start < other.stop and other.start < self.stop and (self.writes or other.writes)

    def races_with(self, other: "Touch") -> bool:
        return self.depends_on(other) and (self.owner is None or self.owner != other.owner)


@dataclass
class Call:
    recipe: Recipe
    arguments: list[int]
    touches: list[Touch]
    merges: list["Call"] = field(default_factory=list)  # combine the threads' partial sums


def with_barriers(calls: Iterable[Call], threads: int) -> list[tuple[bool, Call]]:
    """Each call, merges included, and whether a barrier must precede it."""
    if threads == 1:
        return [(False, call) for call in calls]
    placed = []
    recent: list[Touch] = []
    for call in _with_merges(calls):
        waits = len(recent) > _REMEMBERED or any(
            touch.races_with(earlier) for touch in call.touches for earlier in recent
        )
        recent = list(call.touches) if waits else recent + call.touches
        placed.append((waits, call))
    return placed


def _with_merges(calls: Iterable[Call]) -> Iterable[Call]:
    """Merges wait until one of them is needed, and then share a barrier."""
    waiting: list[Call] = []
    for call in calls:
        results = [merge.touches[0] for merge in waiting]
        if len(waiting) > _REMEMBERED or any(
            a.depends_on(b) for a in call.touches for b in results
        ):
            yield from waiting
            waiting = []
        yield call
        waiting += call.merges
    yield from waiting
