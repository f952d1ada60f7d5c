"""The order in which units go: cheapest first, by the loss for what they save."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

import graphnet as gn
from graphnet_passes.obd.structured.saliency import UnitSaliency
from graphnet_passes.statistics import Array

_TINY = 1e-200
_MOST_STEPS = 512  # for one family, unless a rule says otherwise


class Family(NamedTuple):
    """The units that the same layers share."""

    layers: tuple[str, ...]
    units: Array


class Step(NamedTuple):
    layers: tuple[str, ...]  # of the family
    units: Array
    rise: float  # in the loss, after all earlier steps


# From a family, how many of its units are left, and how many can go before a layer has just one:
# how many go next. 0 ends it.
StepRule: TypeAlias = Callable[[Family, int, int], int]


def families(units: gn.UnitMap, removable: Array) -> list[Family]:
    owners: defaultdict[int, list[str]] = defaultdict(list)
    for name, each in units.layers.items():
        for unit in np.unique(each[each >= 0]).tolist():
            owners[unit].append(name)
    members: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for unit in np.flatnonzero(removable).tolist():
        members[tuple(owners[unit])].append(unit)
    return [Family(layers, np.array(each)) for layers, each in members.items()]


def few_at_a_time(family: Family, left: int, spare: int) -> int:
    """One by one, but for a wide layer. No layer loses its last."""
    return min(1 + 8 * (len(family.units) // (_MOST_STEPS + 1)), left, spare)


def cheapest_first(
    units: gn.UnitMap,
    every: Sequence[Family],
    saliencies: UnitSaliency,
    savings: Array,
    rule: StepRule,
) -> Iterator[Step]:
    """Each family offers its cheapest units. Of those that cost nothing, the largest go first."""
    layers = units.layers
    widths = {name: len(np.unique(layers[name])) for family in every for name in family.layers}
    left = [family.units for family in every]
    while True:
        rises, offers = saliencies.by_unit + _TINY, []
        for place, (family, own) in enumerate(zip(every, left, strict=True)):
            spare = min(widths[name] for name in family.layers) - 1
            if len(own) and (count := rule(family, len(own), spare)) > 0:
                best = own[np.argsort(rises[own] / savings[own], kind="stable")[:count]]
                offers.append((rises[best].sum() / savings[best].sum(), place, best))
        if not offers:
            return
        _, place, best = min(offers, key=lambda offer: offer[:2])
        left[place] = np.setdiff1d(left[place], best, assume_unique=True)
        for name in every[place].layers:
            widths[name] -= len(best)
        yield Step(every[place].layers, best, saliencies.remove(best))
