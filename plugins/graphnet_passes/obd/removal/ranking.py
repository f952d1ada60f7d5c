"""Orders units or features from the least salient, and cuts a model down to the best."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Cut
from graphnet_passes.obd.removal.damage import Damage
from graphnet_passes.obd.removal.regression import Array, measure
from graphnet_passes.statistics import Values

if TYPE_CHECKING:
    from graphnet_passes.obd.removal.levels import Removal


class Ranking:
    def __init__(
        self,
        level: "Removal",
        model: gn.Model,
        saliency: Values,
        sample: gn.Dataset | None,
        is_loss: bool,
    ):
        self._level, self._model, self._is_loss = level, model, is_loss
        self._units = units = level.unit_map(model)
        self._removable = level.removable(model, units)
        self._regressions = measure(model, units.readers, sample) if sample else []
        damage = Damage(units, saliency, model.weights, self._regressions if is_loss else [])
        self._scores = damage.by_unit.copy()
        self._rest = _cheapest_first(units, self._removable, damage, level.costs(units))
        self._order: dict[int, float] = {}  # as far as any cut has needed it

    def cut(self, keep: int, trial: bool = False) -> Cut:
        count = max(int(self._removable.sum()) - keep, 0)
        self._order.update(islice(self._rest, max(count - len(self._order), 0)))
        removed = self._units.allowed(list(self._order)[:count])
        weights, masks = dict(self._model.weights), self._model.masks
        for regression in [] if trial else self._regressions:
            regression.refit(removed, weights, masks)
        stays = {name: ~np.isin(each, removed) for name, each in self._units.layers.items()}
        graph = self._units.without(removed)
        model = self._level.rebuild(self._model, graph, self._sliced(weights, removed), stays)
        model.set_masks(self._sliced(masks, removed))
        rise = sum(self._order[unit] for unit in removed) if self._is_loss else None
        return Cut(model, self._level.keeping(stays), rise)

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


def _cheapest_first(
    units: gn.UnitMap, removable: Array, damage: Damage, costs: Array
) -> Iterator[tuple[int, float]]:
    """Each unit with its damage, in the order of damage over cost. No layer loses its last."""
    left = {name: set(each.tolist()) for name, each in units.layers.items()}
    layers_of = defaultdict(list)
    for layer in left.values():
        for unit in layer:
            layers_of[unit].append(layer)
    waiting = removable.copy()
    while (candidates := np.flatnonzero(waiting)).size:
        unit = int(candidates[(damage.by_unit / costs)[candidates].argmin()])
        waiting[unit] = False
        if all(len(layer) > 1 for layer in layers_of[unit]):
            yield unit, float(damage.by_unit[unit])
            damage.remove(unit)
            for layer in layers_of[unit]:
                layer.remove(unit)
