"""How much each round leaves, how long it then trains, and when the rounds end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Protocol, Self

from graphnet_passes.obd.report import Round, largest_fall, last_kept

_FINAL_SHARE = 0.25  # of the retraining: what follows the last cut
_ROUNDS_A_HALVING = 3.5
_LEAST_ROUND_STEPS = 100  # in which the rate falls from its peak to zero
_STEPS_A_HALVING = 200  # the least; an epoch of a small data set is over too soon
_MOST_EPOCHS = 60
_FIRST_SHARE = 0.7  # the share that a search keeps in a round, until it first fails
_MOST_FAILURES = 4
_MOST_TRIES = 20
_EPOCHS_A_TRY = 3


class Effort(NamedTuple):
    """The number of cuts, and the steps of retraining after all of them together."""

    rounds: int
    steps: int

    @classmethod
    def for_cut(cls, halvings: float, epoch_steps: int) -> Self:
        """Each halving is harder to recover from than the one before."""
        epochs = min(4 + 1.5 * halvings**2, _MOST_EPOCHS)
        steps = max(epochs * epoch_steps, _STEPS_A_HALVING * halvings)
        return cls(ceil(min(_ROUNDS_A_HALVING * halvings, steps / _LEAST_ROUND_STEPS)), ceil(steps))

    @classmethod
    def for_search(cls, tries: int | None, epoch_steps: int) -> Self:
        tries = tries or _MOST_TRIES
        return cls(tries, tries * max(_EPOCHS_A_TRY * epoch_steps, _STEPS_A_HALVING))


class Plan(Protocol):
    """Decides the next round from those so far, round 0 first. It has no state of its own."""

    @property
    def effort(self) -> Effort: ...

    def is_over(self, rounds: Sequence[Round]) -> bool: ...

    def keep(self, rounds: Sequence[Round], end: Callable[[bool], int]) -> int:
        """How many the next cut leaves. `end(exact)` is how many the goal now allows in the end."""

    def steps(self, number: int) -> int:
        """How long round `number` trains."""

    def accepts(self, first: Mapping[str, float], latest: Mapping[str, float]) -> bool:
        """Whether a round with the `latest` metrics stands, given the unpruned model's."""


@dataclass(frozen=True)
class Schedule:
    """Cuts down to a known size: in large steps at first, and in ever smaller ones."""

    effort: Effort

    def is_over(self, rounds: Sequence[Round]) -> bool:
        return len(rounds) > self.effort.rounds

    def keep(self, rounds: Sequence[Round], end: Callable[[bool], int]) -> int:
        left, to_come = rounds[-1].left, self.effort.rounds - len(rounds)
        last = min(end(not to_come), left)
        # On a log scale, the way that is still to go shrinks as the cube of the rounds to come.
        return round(last * float((left / last) ** ((to_come / (to_come + 1)) ** 3)))

    def steps(self, number: int) -> int:
        rounds, steps = self.effort
        between = int(steps * (1 - _FINAL_SHARE)) // max(rounds - 1, 1)
        return between if number < rounds else steps - between * (rounds - 1)

    def accepts(self, first: Mapping[str, float], latest: Mapping[str, float]) -> bool:
        return True


@dataclass(frozen=True)
class Search:
    """Cuts for as long as the metrics hold. A round that fails is undone, and halves later cuts."""

    effort: Effort
    max_drop: float
    metric: str | None

    def is_over(self, rounds: Sequence[Round]) -> bool:
        is_stuck = len(rounds) > 1 and rounds[-1].left == last_kept(rounds[:-1]).left
        return is_stuck or _failures(rounds) >= _MOST_FAILURES or len(rounds) > self.effort.rounds

    def keep(self, rounds: Sequence[Round], end: Callable[[bool], int]) -> int:
        left, share = last_kept(rounds).left, _FIRST_SHARE ** (0.5 ** _failures(rounds))
        return min(round(left * float(share)), left - 1)

    def steps(self, number: int) -> int:
        return ceil(self.effort.steps / self.effort.rounds)

    def accepts(self, first: Mapping[str, float], latest: Mapping[str, float]) -> bool:
        return largest_fall(first, latest, self.metric) <= self.max_drop


def _failures(rounds: Sequence[Round]) -> int:
    return sum(each.undone for each in rounds)
