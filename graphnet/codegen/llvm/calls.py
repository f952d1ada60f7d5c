"""A call of a CPU kernel, and the barriers that must stand between calls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphnet.codegen.llvm.library import Recipe
from graphnet.schedule.hazards import Hazards, Touch
from graphnet.schedule.plan import Address, PerThread

_REMEMBERED = 64  # touches since the last barrier; past that, one more barrier is cheap


Argument = int | Address | PerThread


@dataclass(eq=False)
class Call:
    recipe: Recipe
    team: int  # how many threads make it
    arguments: list[Argument] = field(default_factory=list)
    touches: list[Touch] = field(default_factory=list)
    followers: list["Call"] = field(default_factory=list)  # finish the threads' partial sums

    @property
    def with_followers(self) -> list["Call"]:
        return [self, *(each for call in self.followers for each in call.with_followers)]


# The calls between two barriers make a round.
Rounds = list[list[Call]]


def in_rounds(calls: Iterable[Call], threads: int) -> Rounds:
    """Each call, followers included. A barrier stands only where threads' bytes meet."""
    if threads == 1:
        return [[each for call in calls for each in call.with_followers]]
    rounds: Rounds = [[]]
    hazards = Hazards()
    for call in _in_order(calls):
        if hazards.touch_count > _REMEMBERED or hazards.awaited_by(call.touches):
            rounds.append([])
            hazards = Hazards()
        rounds[-1].append(call)
        hazards.add(call.touches)
    return rounds


def _in_order(calls: Iterable[Call]) -> Iterator[Call]:
    """Followers are put off until a call depends on one of them, so that they share a barrier."""
    waiting: list[Call] = []
    held = Hazards()
    for call in calls:
        # With no owner, since one thread too must keep the order of dependent calls.
        wanted = (Touch(*touch[:2]) for each in call.with_followers for touch in each.touches)
        if waiting and (held.touch_count > _REMEMBERED or held.awaited_by(wanted)):
            yield from _in_order(waiting)
            waiting, held = [], Hazards()
        yield call
        waiting += call.followers
        held.add(touch for each in call.with_followers[1:] for touch in each.touches)
    if waiting:
        yield from _in_order(waiting)
