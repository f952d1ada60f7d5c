"""Packs tasks into as few kernels as their order allows, since a launch costs more than most.

A kernel runs chains side by side, each on blocks of its own. Tasks that depend on one another can
share a kernel only in one chain of one block, whose threads can wait for each other.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from graphnet.backends.cuda.products import Gemm
from graphnet.backends.cuda.task import Argument, Task

_LOOK_BACK = 16  # launches that a task may overtake
_MOST_TASKS = 128  # in a kernel
_MOST_DELAY = 2  # tasks that joining chains may add to the longest of them: about one launch


class Region(NamedTuple):
    memory: Hashable
    start: int = 0
    stop: int = 1


class _Footprint(NamedTuple):
    reads: set[Region]
    writes: set[Region]

    def conflicts_with(self, other: "_Footprint") -> bool:
        return (
            _overlap(self.writes, other.reads)
            or _overlap(self.writes, other.writes)
            or _overlap(self.reads, other.writes)
        )


@dataclass(eq=False)
class _Chain:
    tasks: list[Task]
    footprint: _Footprint


@dataclass(eq=False)
class _Launch:
    gemm: Gemm | None = None  # then it has one chain, of no tasks
    chains: list[_Chain] = field(default_factory=list)

    @property
    def has_room(self) -> bool:
        return self.gemm is None and sum(len(chain.tasks) for chain in self.chains) < _MOST_TASKS


Chains = list[list[Task]]


def pack(work: Iterable[Task | Gemm], locate: Callable[[Argument], Region]) -> list[Chains | Gemm]:
    launches: list[_Launch] = []
    for item in work:
        footprint = _Footprint(set(map(locate, item.reads)), set(map(locate, item.writes)))
        if isinstance(item, Gemm):
            launches.append(_Launch(item, [_Chain([], footprint)]))
        else:
            _place(_Chain([item], footprint), launches)
    return [each.gemm or [chain.tasks for chain in each.chains] for each in launches]


def _place(new: _Chain, launches: list[_Launch]) -> None:
    """Puts a task in the earliest kernel that it can."""
    chosen = None
    for launch in reversed(launches[-_LOOK_BACK:]):
        awaited = [x for x in launch.chains if x.footprint.conflicts_with(new.footprint)]
        if awaited and launch.has_room and _can_join(awaited, new):
            launch.chains = [x for x in launch.chains if x not in awaited]
            launch.chains.append(_joined([*awaited, new]))
            return
        if awaited:
            break
        chosen = launch if launch.has_room else chosen
    if chosen is None:
        launches.append(chosen := _Launch())
    chosen.chains.append(new)


def _can_join(awaited: list[_Chain], new: _Chain) -> bool:
    lengths = [len(chain.tasks) for chain in awaited]
    are_small = all(chain.tasks[0].blocks == 1 for chain in (*awaited, new))
    return are_small and sum(lengths) - max(lengths) <= _MOST_DELAY


def _joined(chains: list[_Chain]) -> _Chain:
    reads, writes = zip(*(chain.footprint for chain in chains), strict=True)
    tasks = [task for chain in chains for task in chain.tasks]
    return _Chain(tasks, _Footprint(set[Region]().union(*reads), set[Region]().union(*writes)))


def _overlap(these: set[Region], those: set[Region]) -> bool:
    return any(
        a.memory == b.memory and a.start < b.stop and b.start < a.stop for a in these for b in those
    )
