"""Asks a criterion for the saliency of every weight."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod

import numpy as np

import graphnet as gn
from graphnet_passes.obd.criteria import Saliency
from graphnet_passes.obd.level import Level, Method, Ranking
from graphnet_passes.obd.surgeon import Surgeon
from graphnet_passes.obd.weights import Weights
from graphnet_passes.statistics import Array, Values

_SAMPLE_ROWS = 4096  # more hardly change a ranking
# Exact curvature takes a reverse pass for each output. Beyond either of these, it is sampled.
_MOST_EXACT_OUTPUTS = 16
_MOST_EXACT_FLOPS = 10**7


class Ranker:
    """Draws each round's sample and ranks on it, seeded by the model and the round's number."""

    def __init__(self, criterion: str, model: gn.Model):
        self._criterion = gn.lookup(gn.Criterion, criterion)()
        self._seed = model.spec.train.seed
        shapes = model.layers.example_shapes
        outputs = max((prod(shapes[loss.input]) for loss in model.layers.losses), default=0)
        self._sampled = (
            outputs > _MOST_EXACT_OUTPUTS or outputs * model.costs.flops > _MOST_EXACT_FLOPS
        )

    def sample(self, data: gn.Dataset, number: int) -> gn.Dataset:
        """Rows for round `number`, from among those that have any weight."""
        if data.rows <= _SAMPLE_ROWS:
            return data
        weights = data.row_weights
        rows = np.arange(data.rows) if weights is None else np.flatnonzero(weights)
        rng = np.random.default_rng([self._seed, number, 0])
        return data.take(rng.choice(rows, min(_SAMPLE_ROWS, len(rows)), replace=False))

    def rank(self, model: gn.Model, level: Level, sample: gn.Dataset, number: int) -> Ranking:
        """The order in which `level` would cut the model, measured on the sample."""
        method = Method.DAMAGE if isinstance(self._criterion, Saliency) else Method.ORDER
        if isinstance(self._criterion, Surgeon):
            method, sample = Method.SURGEON, _within_delta(model, sample)
        # The Surgeon uses the diagonal only for the weights that it cannot refit.
        roughly = method is Method.SURGEON and isinstance(level, Weights)
        return level.rank(model, self.saliencies(model, sample, number, roughly), sample, method)

    def saliencies(
        self, model: gn.Model, sample: gn.Dataset, number: int, roughly: bool = False
    ) -> Values:
        """For each array that can be pruned. Masked weights have 0. `roughly` samples curvature."""
        rng = np.random.default_rng([self._seed, number, 1])
        curvature = cache(
            lambda: model.curvature(_within_delta(model, sample), sampled=self._sampled or roughly)
        )
        weights, masks = model.weights, model.masks
        return {
            name: np.where(masks.get(name, True), self._ask(name, weights[name], curvature, rng), 0)
            for name in model.prunable
        }

    def _ask(
        self, name: str, weight: Array, curvature: Callable[[], Values], rng: np.random.Generator
    ) -> Array:
        culprit = f"criterion {self._criterion.registered_as!r}"
        with gn.blamed_on(culprit):
            given = self._criterion.saliency(weight, lambda: curvature()[name], rng)
            values = np.asarray(given, np.float64)
        if values.shape != weight.shape or np.isnan(values).any():
            raise gn.PluginError(
                f"{culprit} must give a number, not NaN, for each entry of {name!r}, "
                f"in shape {list(weight.shape)}."
            )
        return values


def _within_delta(model: gn.Model, sample: gn.Dataset) -> gn.Dataset:
    """Beyond its delta `huber` is flat, so its targets are moved to the model's own answers."""
    graph = model.layers
    nodes = {loss.target: loss.input for loss in graph.losses if loss.op == "huber"}
    nodes = {target: node for target, node in nodes.items() if target in sample.targets}
    if not nodes:
        return sample
    answers = model.activations(sample, nodes.values())
    return replace(sample, targets=sample.targets | {key: answers[nodes[key]] for key in nodes})
