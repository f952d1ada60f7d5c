"""Packs tasks into as few kernels as their order allows, since a launch costs more than most tasks.

A kernel runs several chains of tasks side by side, each on blocks of its own. Dependent tasks can
share a kernel only as one chain in a single block, since only a block's threads can synchronise.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from graphnet.codegen.cuda.products import Gemm
from graphnet.codegen.cuda.task import Argument, Task
from graphnet.ir import Loop
from graphnet.schedule.hazards import Hazards, Touch

_LOOK_BACK = 16  # A task may move ahead of this many launches.
_MOST_TASKS = 128  # in a kernel
# In a chain, a task may wait for this many that it does not need. That costs about one launch.
_MOST_DELAY = 2

Chains = list[list[Task]]


class Repeat(NamedTuple):
    """A scan. Its launches are repeated for each iteration, with that iteration's arguments."""

    loop: Loop
    launches: "list[Chains | Gemm | Repeat]"
    reads: list[Argument]
    writes: list[Argument]


Work = Task | Gemm | Repeat
Launch = Chains | Gemm | Repeat


class _Launch:
    """A kernel, a cuBLAS call or a loop that is being packed. Its work is numbered as added."""

    def __init__(self) -> None:
        self._work: list[Work] = []
        self._chains: list[list[int]] = []
        self.hazards = Hazards()

    @property
    def has_room(self) -> bool:
        return isinstance(self._work[0], Task) and len(self._work) < _MOST_TASKS

    def can_chain(self, task: Task, awaited: set[int]) -> bool:
        """Whether the task can run in this kernel, after the work that it must wait for."""
        chains = self._chains_of(awaited)
        firsts = [task, *(self._work[chain[0]] for chain in chains)]
        if not all(isinstance(first, Task) and first.blocks == 1 for first in firsts):
            return False
        needed = max(at + 1 for chain in chains for at, x in enumerate(chain) if x in awaited)
        return self.has_room and sum(map(len, chains)) - needed <= _MOST_DELAY

    def add(self, item: Work, touches: list[Touch], awaited: set[int]) -> None:
        joined, number = self._chains_of(awaited), len(self._work)
        self._chains = [chain for chain in self._chains if chain not in joined]
        self._chains.append([*(earlier for chain in joined for earlier in chain), number])
        self._work.append(item)
        self.hazards.add(touches, number)

    def result(self) -> Launch:
        if not isinstance(self._work[0], Task):
            return self._work[0]
        tasks = [item for item in self._work if isinstance(item, Task)]
        return [[tasks[number] for number in chain] for chain in self._chains]

    def _chains_of(self, numbers: set[int]) -> list[list[int]]:
        return [chain for chain in self._chains if not numbers.isdisjoint(chain)]


def pack(work: Iterable[Work], touches_of: Callable[[Work], list[Touch]]) -> list[Launch]:
    """Returns launches that do all the work, and keep the order of items with a hazard."""
    launches: list[_Launch] = []
    for item in work:
        touches = touches_of(item)
        launch, awaited = _earliest(item, touches, launches)
        if launch is None:
            launches.append(launch := _Launch())
        launch.add(item, touches, awaited)
    return [launch.result() for launch in launches]


def _earliest(
    item: Work, touches: list[Touch], launches: list[_Launch]
) -> tuple[_Launch | None, set[int]]:
    """The first kernel that can take the item, or None, and the work there that it must await."""
    chosen = None
    if isinstance(item, Task):
        for launch in reversed(launches[-_LOOK_BACK:]):
            if awaited := launch.hazards.awaited_by(touches):
                return (launch, awaited) if launch.can_chain(item, awaited) else (chosen, set())
            chosen = launch if launch.has_room else chosen
    return chosen, set()
