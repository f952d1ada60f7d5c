"""Measures a candidate against the original: its speed, its metrics and their agreement."""

from typing import NamedTuple

import numpy as np

import graphnet as gn
from graphnet_passes.compress.teacher import taught_nodes
from graphnet_passes.obd.report import largest_fall, watched_metrics
from graphnet_passes.statistics import Array, Values, end_to_end

_FEWEST_TIMED_ROWS = 16


class Score(NamedTuple):
    speedup: float
    latency_ms: float
    drop: float
    agreement: float  # the share of like classes, or R², on the output where it is least
    metrics: dict[str, float]


class Judge:
    def __init__(self, original: gn.Model, rows: gn.Dataset):
        self._original, self.rows, self._nodes = original, rows, taught_nodes(original)
        self.timed = rows.take(
            slice(max(gn.timing.timed_rows(original, rows).rows, _FEWEST_TIMED_ROWS))
        )
        self._expected = self._outputs(original)
        self.metrics = self._metrics(original)
        self.has_labels = bool(watched_metrics(self.metrics))

    def speed(self, model: gn.Model) -> tuple[float, float]:
        """The speed-up, and the milliseconds of one call."""
        before, after = gn.timing.latencies_ms([(self._original, self.timed), (model, self.timed)])
        return before / after, after

    def score(self, model: gn.Model, speed: tuple[float, float]) -> Score:
        found, metrics = self._outputs(model), self._metrics(model)
        agreement = min(
            _agreement(head, self._expected[node], found[node])
            for node, head in self._nodes.items()
        )
        fall = largest_fall(self.metrics, metrics, None) if self.has_labels else 1 - agreement
        return Score(*speed, round(fall, 12), agreement, metrics)

    def _outputs(self, model: gn.Model) -> Values:
        return model.activations(self.rows, self._nodes)

    def _metrics(self, model: gn.Model) -> dict[str, float]:
        graph = model.layers
        if not (graph.losses and graph.targets and self.rows.targets):
            return {}
        return dict(model.evaluate(self.rows, metrics=["accuracy", "r2", "rmse"]))


def _agreement(head: gn.Head | None, expected: Array, found: Array) -> float:
    if head and head.classifies:
        classes = [head.likeliest(head.by_position(x)) for x in (expected, found)]
        return float(np.mean(classes[0] == classes[1]))
    before, after = (end_to_end(x).astype(np.float64) for x in (expected, found))
    missed = np.nan_to_num(np.square(after - before).mean(), nan=np.inf)
    return float(1 - missed / (before.var(0).mean() or 1))
