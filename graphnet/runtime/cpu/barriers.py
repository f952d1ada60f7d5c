"""Finds where threads must meet: before a call that uses memory which another thread has used."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from graphnet.codegen.llvm.library import Recipe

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


@dataclass(eq=False)
class Call:
    recipe: Recipe
    team: int  # how many threads make it
    arguments: list[int | NDArray[Any]] = field(default_factory=list)  # an array: one a thread
    touches: list[Touch] = field(default_factory=list)
    inputs: list[tuple[int, str]] = field(default_factory=list)  # arguments that point to inputs
    followers: list["Call"] = field(default_factory=list)  # finish the threads' partial sums

    @property
    def with_followers(self) -> list["Call"]:
        return [self, *(each for call in self.followers for each in call.with_followers)]


def with_barriers(calls: Iterable[Call], threads: int) -> list[tuple[bool, Call]]:
    """Each call, followers included, and whether a barrier must precede it."""
    if threads == 1:
        return [(False, each) for call in calls for each in call.with_followers]
    placed = []
    recent: list[Touch] = []
    for call in _in_order(calls):
        waits = len(recent) > _REMEMBERED or any(
            touch.races_with(earlier) for touch in call.touches for earlier in recent
        )
        recent = list(call.touches) if waits else recent + call.touches
        placed.append((waits, call))
    return placed


def _in_order(calls: Iterable[Call]) -> Iterable[Call]:
    """Followers wait until one of them must run, and then share a barrier."""
    waiting: list[Call] = []
    held: list[Touch] = []
    for call in calls:
        wanted = (touch for each in call.with_followers for touch in each.touches)
        if len(held) > _REMEMBERED or any(a.depends_on(b) for a in wanted for b in held):
            yield from _in_order(waiting)
            waiting, held = [], []
        yield call
        waiting += call.followers
        held += (touch for each in call.with_followers[1:] for touch in each.touches)
    if waiting:
        yield from _in_order(waiting)
