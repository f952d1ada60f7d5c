"""Turns a limit on parameters, operations or bytes into a number of things to keep."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Ranking
from graphnet_passes.obd.options import BUDGETS

_ROUGH_COUNTS = 128  # to choose among, where the count need not be exact
_MARGIN = 1.05  # on a speed-up, since timings vary


@dataclass(frozen=True)
class Budget:
    """A limit on one of `model.costs`."""

    option: str  # such as "max_params"
    limit: float
    as_saved: Callable[[gn.Model], gn.Model]  # turns a student into the model that the user gets
    reserved: int = 0  # bytes for the report, which is not in the model yet

    def cost(self, model: gn.Model) -> int:
        return int(getattr(self.as_saved(model).costs, BUDGETS[self.option])) + self.reserved

    def most_that_fit(self, ranking: Ranking, present: int, exact: bool) -> int:
        """The most of the `present` that can be kept, found by bisection over trial cuts."""

        def cost_of(keep: int) -> int:
            return self.cost(ranking.cut(keep, trial=True).model)

        counts = range(present, 0, -1 if exact else -max(present // _ROUGH_COUNTS, 1))[::-1]
        fitting = bisect_right(counts, self.limit, key=cost_of)
        return counts[fitting - 1] if fitting else 1

    def require_within_reach(self, ranking: Ranking) -> None:
        if (least := self.cost(ranking.cut(0, trial=True).model)) > self.limit:
            raise gn.SpecError(
                f"{self.option} {self.limit:,} is out of reach: the least that this level can "
                f"leave is {least:,} {BUDGETS[self.option]}. Allow more, or try another level."
            )


def flops_for_speedup(
    model: gn.Model, ranking: Ranking, present: int, rows: gn.Dataset, speedup: float
) -> int:
    """The operations of the mildest trial cut that is timed as that much faster."""

    @cache
    def trial(keep: int) -> tuple[float, int]:
        cut = ranking.cut(keep, trial=True)
        before, after = gn.timing.latencies_ms([(model, rows), (cut.model, cut.level.narrow(rows))])
        return before / after, cut.model.costs.flops

    counts = np.unique(np.geomspace(1, present, _ROUGH_COUNTS).round().astype(int)).tolist()
    enough = bisect_right(counts, -_MARGIN * speedup, key=lambda keep: -trial(keep)[0])
    if not enough:
        raise gn.SpecError(
            f"speedup {speedup:g} is out of reach: the least that this level can leave is "
            f"{trial(1)[0]:.3g} times as fast. Ask for less, or try another level, or `compress`."
        )
    return trial(counts[enough - 1])[1]
