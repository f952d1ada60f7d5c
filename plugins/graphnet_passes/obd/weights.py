"""The level of single weights, which masks hold at zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

import graphnet as gn
from graphnet_passes.obd.level import Cut, Survivors
from graphnet_passes.statistics import Values


@dataclass(frozen=True)
class Weights:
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
        self, model: gn.Model, saliency: Values, sample: gn.Dataset | None, is_loss: bool
    ) -> "WeightRanking":
        return WeightRanking(self, model, saliency, is_loss)

    def narrow(self, data: gn.Dataset) -> gn.Dataset:
        return data

    def survivors(self) -> Survivors:
        return {}

    def blocked(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True)
class WeightRanking:
    """One ranking across all arrays. Each keeps its best weight, whatever the count."""

    level: Weights
    model: gn.Model
    saliency: Values
    is_loss: bool

    def cut(self, keep: int, trial: bool = False) -> Cut:
        scores = np.concatenate(self._scores)
        ends = np.cumsum([len(part) for part in self._scores])
        kept = np.zeros(len(scores), bool)
        parts = np.split(kept, ends[:-1])  # views, one for each array
        for part, part_scores in zip(parts, self._scores, strict=True):
            if len(part):
                part[part_scores.argmax()] = True
        others = np.flatnonzero(~kept)
        if (room := keep - kept.sum()) > 0:
            kept[others[np.argpartition(scores[others], -room)[-room:]]] = True

        masks = {name: mask.copy() for name, mask in self._present.items()}
        for (name, present), part in zip(self._present.items(), parts, strict=True):
            masks[name][present] = part
        # In place, the model keeps its machine code.
        model = self.model.copy() if trial else self.model
        model.set_masks(masks)
        return Cut(model, self.level, float(scores[~kept].sum()) if self.is_loss else None)

    def scores(self) -> dict[str, dict[str, float]]:
        return {}

    @cached_property
    def _present(self) -> Values:
        return self.level.masks(self.model)

    @cached_property
    def _scores(self) -> list[NDArray[np.float64]]:
        return [self.saliency[name][mask] for name, mask in self._present.items()]
