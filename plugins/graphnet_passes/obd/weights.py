"""The level of single weights, which masks hold at zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Cut, Method, Survivors
from graphnet_passes.obd.structured.least_squares import Regression, measure
from graphnet_passes.obd.surgeon import weight_saliencies
from graphnet_passes.statistics import Array, Values

_PLENTY = 256  # With this many weights left in each array, no path through them is looked for.


@dataclass(frozen=True)
class Weights:
    """The names of the arrays that may lose weights."""

    arrays: tuple[str, ...]

    @classmethod
    def of(cls, model: gn.Model, nodes: Sequence[str] | None, goal: str) -> Self:
        graph = model.layers
        chosen = {node.name for node in graph.select(nodes)}
        level = cls(tuple(name for name in model.prunable if graph.arrays[name].node in chosen))
        if not sum(level.present(model).values()):
            where = "the model has" if nodes is None else f"the nodes {list(nodes)} have"
            raise gn.SpecError(
                f"nothing to prune: {where} no trainable weight of two or more axes."
            )
        return level

    def present(self, model: gn.Model) -> dict[str, int]:
        return {name: int(mask.sum()) for name, mask in self.masks(model).items()}

    def masks(self, model: gn.Model) -> Values:
        arrays, masks = model.layers.arrays, model.masks
        return {name: masks.get(name, np.ones(arrays[name].dims, bool)) for name in self.arrays}

    def rank(
        self, model: gn.Model, saliency: Values, sample: gn.Dataset | None, method: Method
    ) -> "WeightRanking":
        if method is not Method.SURGEON or sample is None:
            return WeightRanking(self, model, saliency, method.is_loss)
        units = gn.UnitMap(model.layers)
        readers = [reader for reader in units.readers if reader.weight in self.arrays]
        found = measure(model, units, readers, sample, by_gradient=True)
        found = [regression for regression in found if regression.adjustable]
        saliency = saliency | weight_saliencies(found, model.weights, model.masks)
        return WeightRanking(self, model, saliency, True, found)

    def narrow(self, data: gn.Dataset) -> gn.Dataset:
        return data

    def survivors(self) -> Survivors:
        return {}

    def blocked(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True)
class WeightRanking:
    """One ranking across all arrays. Every cut keeps a path of weights from input to output."""

    level: Weights
    model: gn.Model
    saliency: Values
    is_loss: bool
    regressions: Sequence[Regression] = ()  # of the weights that make up for a cut

    def cut(self, keep: int, trial: bool = False) -> Cut:
        scores = np.concatenate(self._scores)
        kept = _highest(scores, keep)
        if self._is_broken(kept):
            first, path = scores.copy(), self._path()
            first[path] = np.inf
            kept = _highest(first, max(keep, len(path)))

        masks = {name: mask.copy() for name, mask in self._present.items()}
        for (name, present), part in zip(self._present.items(), self._by_array(kept), strict=True):
            masks[name][present] = part
        # In place, the model keeps its machine code.
        model = self.model.copy() if trial else self.model
        if self.regressions and not trial:
            weights = dict(model.weights)
            for each in self.regressions:
                each.refit(each.present(self._present) & ~each.present(masks), weights, masks)
            model.set_weights(weights)
        model.set_masks(masks)
        return Cut(model, self.level, float(scores[~kept].sum()) if self.is_loss else None)

    def scores(self) -> dict[str, dict[str, float]]:
        return {}

    def _by_array(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(part) for part in self._scores])[:-1])

    def _is_broken(self, kept: Array) -> bool:
        """Whether some array has no weight left that reaches an output."""
        parts = self._by_array(kept)
        if all(part.sum() >= _PLENTY for part in parts):
            return False
        read = [-1]
        for (*sources, targets), part in zip(self._ends[::-1], parts[::-1], strict=True):
            reaching = part & np.isin(targets, read)
            if len(part) and not reaching.any():
                return True
            read += [unit for units in sources for unit in np.unique(units[reaching])]
        return False

    def _path(self) -> list[int]:
        """From the output back, each array's best weight into a unit that a later one reads."""
        places = self._by_array(np.arange(sum(map(len, self._scores))))
        path, read = [], [-1]
        arrays = list(zip(self._ends, self._scores, places, strict=True))
        for (*sources, targets), scores, place in reversed(arrays):
            if len(scores):
                best = np.lexsort((-scores, ~np.isin(targets, read)))[0]
                path.append(place[best])
                read += [units[best] for units in sources]
        return path

    @cached_property
    def _ends(self) -> list[list[Array]]:
        """For each array and axis, the unit of each weight that is present; -1 if there is none."""
        units = gn.UnitMap(self.model.layers)
        return [
            list(map(np.take, units.along(name), np.nonzero(present)))
            for name, present in self._present.items()
        ]

    @cached_property
    def _present(self) -> Values:
        return self.level.masks(self.model)

    @cached_property
    def _scores(self) -> list[Array]:
        return [self.saliency[name][mask] for name, mask in self._present.items()]


def _highest(scores: Array, count: int) -> Array:
    chosen = np.zeros(len(scores), bool)
    if count:
        chosen[np.argpartition(scores, -count)[-count:]] = True
    return chosen
