"""A call of a CPU kernel, and the barriers that must stand between calls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from graphnet.codegen.llvm.library import Recipe
from graphnet.codegen.llvm.step_kernels import Repeat
from graphnet.schedule.hazards import Hazards, Touch
from graphnet.schedule.plan import Address, PerThread

# The most touches to track since the last barrier. Past that, one more barrier costs little.
_REMEMBERED = 64


Argument = int | Address | PerThread | Recipe  # A recipe stands for the address of its code.


@dataclass(eq=False)
class Call:
    recipe: Recipe
    team: int  # the number of threads that make the call
    arguments: list[Argument] = field(default_factory=list)
    touches: list[Touch] = field(default_factory=list)
    followers: list["Call"] = field(default_factory=list)  # finish the threads' partial sums
    is_invariant: bool = False  # whether it runs once, before the loop that its kernel is in

    @property
    def recipes(self) -> list[Recipe]:
        return [self.recipe, *(x for x in self.arguments if isinstance(x, Recipe))]

    @property
    def with_followers(self) -> list["Call"]:
        return [self, *(each for call in self.followers for each in call.with_followers)]


def repeated(body: list[Call], length: int, count: str | None, reverse: bool) -> Call:
    """Wraps a loop's body in one call. Its calls must have no followers and need no barrier."""
    arguments = [argument for call in body for argument in call.arguments]
    strides = {at: stride for at, x in enumerate(arguments) if (stride := _stride_of(x))}
    repeat = Repeat(tuple(len(call.arguments) for call in body), tuple(strides), count, reverse)
    return Call(
        Recipe(repeat, body[0].recipe.setting),
        body[0].team,
        [length, *(call.recipe for call in body), *arguments, *strides.values()],
        list(dict.fromkeys(touch for call in body for touch in call.touches)),
    )


def _stride_of(argument: Argument) -> int:
    address = argument.addresses[0] if isinstance(argument, PerThread) else argument
    return address.stride if isinstance(address, Address) else 0


# The calls between two barriers make a round.
Rounds = list[list[Call]]


def in_rounds(calls: Iterable[Call], threads: int) -> Rounds:
    """Groups the calls and their followers into rounds.

    A new round starts only where one thread would touch bytes that another may still be using.
    """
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
        # The owners are dropped, since dependent calls must stay in order even on one thread.
        wanted = (Touch(*touch[:2]) for each in call.with_followers for touch in each.touches)
        if waiting and (held.touch_count > _REMEMBERED or held.awaited_by(wanted)):
            yield from _in_order(waiting)
            waiting, held = [], Hazards()
        yield call
        waiting += call.followers
        held.add(touch for each in call.with_followers[1:] for touch in each.touches)
    if waiting:
        yield from _in_order(waiting)
