"""Packs tasks into as few kernels as their order allows, since a launch costs more than most.

A kernel runs chains side by side, each on blocks of its own. Tasks that depend on one another can
share a kernel only in one chain of one block, whose threads can wait for each other.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from graphnet.codegen.cuda.products import Gemm
from graphnet.codegen.cuda.task import Argument, Task

_LOOK_BACK = 16  # launches that a task may overtake
_MOST_TASKS = 128  # in a kernel
_MOST_DELAY = 2  # tasks that one may wait for needlessly in a chain: about the cost of a launch

Chains = list[list[Task]]


class Region(NamedTuple):
    memory: Hashable
    start: int = 0
    stop: int = 1


class _Touches(NamedTuple):
    reads: list[Region]
    writes: list[Region]


_Users = defaultdict[Hashable, list[tuple[Region, int]]]  # by memory: a region, and who uses it


class _Launch:
    """A kernel, or else one call to cuBLAS. Its work is numbered in the order of arrival."""

    def __init__(self) -> None:
        self._work: list[Task | Gemm] = []
        self._chains: list[list[int]] = []
        self._readers: _Users = defaultdict(list)
        self._writers: _Users = defaultdict(list)

    @property
    def has_room(self) -> bool:
        return isinstance(self._work[0], Task) and len(self._work) < _MOST_TASKS

    def awaited_by(self, touches: _Touches) -> set[int]:
        earlier_reads = _users_of(touches.writes, self._readers)
        return earlier_reads | _users_of(touches.reads + touches.writes, self._writers)

    def can_chain(self, task: Task, awaited: set[int]) -> bool:
        chains = self._chains_of(awaited)
        firsts = [task, *(self._work[chain[0]] for chain in chains)]
        if not all(isinstance(first, Task) and first.blocks == 1 for first in firsts):
            return False
        needed = max(at + 1 for chain in chains for at, x in enumerate(chain) if x in awaited)
        return self.has_room and sum(map(len, chains)) - needed <= _MOST_DELAY

    def add(self, item: Task | Gemm, touches: _Touches, awaited: set[int]) -> None:
        joined, number = self._chains_of(awaited), len(self._work)
        self._chains = [chain for chain in self._chains if chain not in joined]
        self._chains.append([*(earlier for chain in joined for earlier in chain), number])
        self._work.append(item)
        for regions, users in zip(touches, (self._readers, self._writers), strict=True):
            for region in regions:
                users[region.memory].append((region, number))

    def result(self) -> Chains | Gemm:
        if isinstance(self._work[0], Gemm):
            return self._work[0]
        tasks = [item for item in self._work if isinstance(item, Task)]
        return [[tasks[number] for number in chain] for chain in self._chains]

    def _chains_of(self, numbers: set[int]) -> list[list[int]]:
        return [chain for chain in self._chains if not numbers.isdisjoint(chain)]


def pack(work: Iterable[Task | Gemm], locate: Callable[[Argument], Region]) -> list[Chains | Gemm]:
    launches: list[_Launch] = []
    for item in work:
        touches = _Touches(list(map(locate, item.reads)), list(map(locate, item.writes)))
        launch, awaited = _earliest(item, touches, launches)
        if launch is None:
            launches.append(launch := _Launch())
        launch.add(item, touches, awaited)
    return [launch.result() for launch in launches]


def _earliest(
    item: Task | Gemm, touches: _Touches, launches: list[_Launch]
) -> tuple[_Launch | None, set[int]]:
    """The first kernel that can take the item, if any can, and what it must wait for in there."""
    chosen = None
    if isinstance(item, Task):
        for launch in reversed(launches[-_LOOK_BACK:]):
            if awaited := launch.awaited_by(touches):
                return (launch, awaited) if launch.can_chain(item, awaited) else (chosen, set())
            chosen = launch if launch.has_room else chosen
    return chosen, set()


def _users_of(regions: list[Region], users: _Users) -> set[int]:
    return {
        number
        for memory, start, stop in regions
        for (_, other_start, other_stop), number in users.get(memory, ())
        if start < other_stop and other_start < stop
    }
