"""Orders units or features from the least salient, and cuts a model down to the best."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Protocol, Self

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Cut, Level, Method
from graphnet_passes.obd.structured.confidence import beyond_quadratic
from graphnet_passes.obd.structured.least_squares import Regression, measure
from graphnet_passes.obd.structured.order import Step, cheapest_first, families, few_at_a_time
from graphnet_passes.obd.structured.saliency import UnitSaliency, summed
from graphnet_passes.statistics import Array, Values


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
        method: Method,
    ):
        self._level, self._model, self._is_loss = level, model, method.is_loss
        self._sample = sample
        self._units = units = level.unit_map(model)
        readers = [reader for reader in units.readers if reader.reads_units]
        by_gradient = method is Method.SURGEON
        self._regressions = measure(model, units, readers, sample, by_gradient) if sample else []
        saliencies = UnitSaliency(
            units, saliency, model.weights, self._regressions if method.is_loss else []
        )
        self.by_unit = saliencies.by_unit.copy()  # what `scores` reports; it does not decide cuts
        savings = _savings(model, units, level.goal)
        every = families(units, level.removable(model, units))
        steps = cheapest_first(units, every, saliencies, savings, few_at_a_time)
        self._rest = _one_by_one(steps)
        self._order: dict[int, float] = {}  # each unit with its saliency

    def cut(self, keep: int, trial: bool = False) -> Cut:
        count = max(sum(self._level.present(self._model).values()) - keep, 0)
        self._order.update(islice(self._rest, max(count - len(self._order), 0)))
        removed = self._units.allowed(list(self._order)[:count])
        stays = {name: ~np.isin(each, removed) for name, each in self._units.layers.items()}
        level, regressions = self._level.keeping(stays), [] if trial else self._regressions
        encoding = level.encoding(self._model, stays)
        model = without_units(self._model, self._units, removed, regressions, encoding)
        rise = sum(self._order[unit] for unit in removed) if self._is_loss else None
        if rise and self._sample and not trial:
            rise = beyond_quadratic(self._model, self._sample, rise)
        return Cut(model, level, rise)

    def scores(self) -> dict[str, dict[str, float]]:
        layers = self._units.layers
        return {
            name: {
                str(label): float(self.by_unit[unit])
                for label, unit in zip(labels, layers[name], strict=True)
                if unit >= 0
            }
            for name, labels in self._level.labels.items()
        }


def without_units(
    model: gn.Model,
    units: gn.UnitMap,
    removed: Array,
    regressions: Sequence[Regression],
    encoding: gn.Encoding | None = None,
    silenced: Sequence[int] = (),
) -> gn.Model:
    """The smaller model, refitted. `silenced` units stay, but the refit does without them too."""
    weights, masks = dict(model.weights), model.masks
    for regression in regressions:
        regression.refit_without(np.append(removed, silenced), weights, masks)
    weights, masks = (
        {name: units.sliced(name, each, removed) for name, each in arrays.items()}
        for arrays in (weights, masks)
    )
    smaller = model.rebuild(units.without(removed), weights, encoding)
    smaller.set_masks(masks)
    return smaller


def _one_by_one(steps: Iterator[Step]) -> Iterator[tuple[int, float]]:
    return ((unit, step.rise / len(step.units)) for step in steps for unit in step.units.tolist())


def _savings(model: gn.Model, units: gn.UnitMap, goal: str) -> Array:
    """What removing each unit does for the goal."""
    if goal == "remove":
        return np.ones(units.count)
    if goal in ("max_flops", "max_drop"):
        return units.work.clip(1)
    sizes = {name: np.ones(array.dims) for name, array in model.layers.arrays.items()}
    return summed(units, sizes | model.masks).clip(1)
