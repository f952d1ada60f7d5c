"""Orders units or features from the least salient, and cuts a model down to the best."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, Protocol, Self

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Cut, Level
from graphnet_passes.obd.structured.least_squares import measure
from graphnet_passes.obd.structured.saliency import UnitSaliency, summed
from graphnet_passes.statistics import Array, Values

_TINY = 1e-200


class UnitLevel(Level, Protocol):
    """What a ranking needs of the level of units, or of features."""

    @property
    def goal(self) -> str: ...

    @property
    def labels(self) -> dict[str, list[Any]]: ...

    def unit_map(self, model: gn.Model) -> gn.UnitMap: ...

    def removable(self, model: gn.Model, units: gn.UnitMap) -> Array: ...

    def keeping(self, stays: Values) -> Self: ...

    def encoding(self, model: gn.Model, stays: Values) -> gn.Encoding | None: ...


class Ranking:
    """The order is worked out only as far as a cut needs it."""

    def __init__(
        self,
        level: UnitLevel,
        model: gn.Model,
        saliency: Values,
        sample: gn.Dataset | None,
        is_loss: bool,
    ):
        self._level, self._model, self._is_loss = level, model, is_loss
        self._units = units = level.unit_map(model)
        self._removable = level.removable(model, units)
        self._regressions = measure(model, units.readers, sample) if sample else []
        saliencies = UnitSaliency(
            units, saliency, model.weights, self._regressions if is_loss else []
        )
        self._scores = saliencies.by_unit.copy()
        self._rest = _cheapest_first(
            units, self._removable, saliencies, _savings(model, units, level.goal)
        )
        self._order: dict[int, float] = {}  # each unit with its saliency

    def cut(self, keep: int, trial: bool = False) -> Cut:
        count = max(int(self._removable.sum()) - keep, 0)
        self._order.update(islice(self._rest, max(count - len(self._order), 0)))
        removed = self._units.allowed(list(self._order)[:count])
        weights, masks = dict(self._model.weights), self._model.masks
        for regression in [] if trial else self._regressions:
            regression.refit(removed, weights, masks)
        stays = {name: ~np.isin(each, removed) for name, each in self._units.layers.items()}
        level, graph = self._level.keeping(stays), self._units.without(removed)
        encoding = level.encoding(self._model, stays)
        model = self._model.rebuild(graph, self._sliced(weights, removed), encoding)
        model.set_masks(self._sliced(masks, removed))
        rise = sum(self._order[unit] for unit in removed) if self._is_loss else None
        return Cut(model, level, rise)

    def scores(self) -> dict[str, dict[str, float]]:
        layers = self._units.layers
        return {
            name: {
                str(label): float(self._scores[unit])
                for label, unit in zip(labels, layers[name], strict=True)
                if unit >= 0
            }
            for name, labels in self._level.labels.items()
        }

    def _sliced(self, arrays: Values, removed: Array) -> Values:
        return {name: self._units.sliced(name, each, removed) for name, each in arrays.items()}


def _savings(model: gn.Model, units: gn.UnitMap, goal: str) -> Array:
    """What removing each unit does for the goal."""
    if goal == "remove":
        return np.ones(units.count)
    if goal in ("max_flops", "max_drop"):
        return units.work.clip(1)
    sizes = {name: np.ones(array.dims) for name, array in model.layers.arrays.items()}
    return summed(units, sizes | model.masks).clip(1)


def _cheapest_first(
    units: gn.UnitMap, removable: Array, saliencies: UnitSaliency, savings: Array
) -> Iterator[tuple[int, float]]:
    """Each unit with its saliency, in the order of saliency over saving. No layer loses its last.

    Of units with no saliency at all, those that save most go first.
    """
    left = {name: set(each.tolist()) for name, each in units.layers.items()}
    layers_of = defaultdict(list)
    for layer in left.values():
        for unit in layer:
            layers_of[unit].append(layer)
    waiting = removable.copy()
    while (candidates := np.flatnonzero(waiting)).size:
        unit = int(candidates[((saliencies.by_unit + _TINY) / savings)[candidates].argmin()])
        waiting[unit] = False
        if all(len(layer) > 1 for layer in layers_of[unit]):
            yield unit, float(saliencies.by_unit[unit])
            saliencies.remove(unit)
            for layer in layers_of[unit]:
                layer.remove(unit)
