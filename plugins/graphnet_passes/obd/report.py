"""What a run of `obd` tells about itself."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import ceil, floor
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Level
from graphnet_passes.obd.options import BUDGETS, ERRORS, Options
from graphnet_passes.statistics import Values

_BINS = 16  # in a histogram of saliencies
_WIDEST = -1.2345e-100  # of the numbers in a report
_SPARE_BYTES = 256  # for what a file gains after the pass, such as the passes still to come

Scores: TypeAlias = Mapping[str, Mapping[str, float]]  # by input, then by feature


class Round(NamedTuple):
    left: int
    predicted_rise: float | None
    rise: float | None  # measured right after the cut
    metrics: dict[str, float]  # after retraining
    undone: bool = False


class Reporter:
    """`scores` are the features' saliencies before the first cut; empty for other levels."""

    def __init__(
        self,
        options: Options,
        model: gn.Model,
        level: Level,
        scores: Scores,
        data: gn.Examples,
        sample: gn.Dataset,
    ):
        self._options, self._original, self._level, self._scores = options, model, level, scores
        self._measured_on = "validation" if data.validation else "training"
        self._timed = gn.timing.timed_rows(model, sample)

    def attach(
        self, model: gn.Model, level: Level, rounds: Sequence[Round], saliency: Values
    ) -> None:
        """Gives `model` its report."""
        before = size_costs(self._original) | {
            "latency_ms": gn.timing.latency_ms(self._original, self._timed)
        }
        after = size_costs(model) | {
            "latency_ms": gn.timing.latency_ms(model, level.narrow(self._timed))
        }
        profiles = _profiles(model, saliency)
        model.report = self._report(model, level, rounds, [before, after], profiles, self._scores)
        # The file holds the report too. Stating that size can only add a digit.
        size, summary = model.costs.bytes, model.report.summary
        summary["costs"][1]["bytes"] = size
        if summary["goal"] == "max_bytes":
            summary["reached"] = size

    def most_bytes(self, rounds: int) -> int:
        """A bound on what the report adds to a model file."""
        return self._draft_bytes[0] + self._draft_bytes[1] * (rounds + 1) + _SPARE_BYTES

    @cached_property
    def _draft_bytes(self) -> tuple[int, int]:
        """Of a report that is as long as can be: without its rows, and of one row."""
        model, weights = self._original, self._original.weights
        metrics = dict.fromkeys(model.evaluate(self._timed, metrics=self._options.metrics), _WIDEST)
        row = Round(sum(self._level.present(model).values()), _WIDEST, _WIDEST, metrics)
        profiles = {
            name: {"sum": _WIDEST, "powers": [-100, -99], "counts": [weights[name].size] * _BINS}
            for name in model.prunable
        }
        costs = size_costs(model) | {"latency_ms": _WIDEST}
        scores = {name: dict.fromkeys(each, _WIDEST) for name, each in self._scores.items()}
        draft = self._report(model, self._level, [row], [costs, costs], profiles, scores)
        # A file holds the report as JSON within JSON.
        parts = draft.model_dump(exclude={"rows"}), draft.rows
        whole, line = (len(json.dumps(json.dumps(part))) for part in parts)
        return whole, line

    def _report(
        self,
        model: gn.Model,
        level: Level,
        rounds: Sequence[Round],
        costs: Sequence[Mapping[str, float]],
        profiles: Mapping[str, object],
        scores: Scores,
    ) -> gn.Report:
        before, after = costs
        options, (goal, asked) = self._options, self._options.goal
        had, has = self._level.present(self._original), level.present(model)
        summary = {
            "level": options.level,
            "criterion": options.criterion,
            "measured_on": self._measured_on,
            "goal": goal,
            "asked": asked,
            "reached": _reached(self._options, rounds, before, after),
            "costs": [{"model": "before", **before}, {"model": "after", **after}],
            "timed_rows": self._timed.rows,
            "layers": [
                {"name": name, "before": had[name], "after": has.get(name, 0)} for name in had
            ],
        }
        extras = {
            "survivors": level.survivors(),
            "blocked": level.blocked(),
            "ranking": _ranking(level, scores),
        }
        return gn.Report(
            title="Optimal Brain Damage",
            summary=rounded(summary | {key: value for key, value in extras.items() if value}),
            rows=rounded([_row(number, each) for number, each in enumerate(rounds)]),
            details=rounded({"saliency": profiles}),
        )


def _ranking(level: Level, scores: Scores) -> list[dict[str, Any]]:
    survivors = {name: set(map(str, left)) for name, left in level.survivors().items()}
    rows: list[dict[str, Any]] = [
        {"input": name, "feature": feature, "saliency": score}
        | {"kept": feature in survivors.get(name, ())}
        for name, of_input in scores.items()
        for feature, score in of_input.items()
    ]
    return sorted(rows, key=lambda row: -row["saliency"])


def _row(number: int, each: Round) -> dict[str, Any]:
    row = {"round": number, "left": each.left, "predicted_rise": each.predicted_rise}
    return row | {"rise": each.rise, **each.metrics} | ({"undone": True} if each.undone else {})


def _reached(
    options: Options,
    rounds: Sequence[Round],
    before: Mapping[str, float],
    after: Mapping[str, float],
) -> float:
    """In the terms of the goal."""
    first, last, (goal, _) = rounds[0], last_kept(rounds), options.goal
    if goal == "remove":
        return 1 - last.left / first.left
    if goal == "max_drop":
        return largest_fall(first.metrics, last.metrics, options.metric)
    if goal == "speedup":
        return before["latency_ms"] / after["latency_ms"]
    return after[BUDGETS[goal]]


def last_kept(rounds: Sequence[Round]) -> Round:
    return next(each for each in reversed(rounds) if not each.undone)


def largest_fall(
    before: Mapping[str, float], after: Mapping[str, float], metric: str | None
) -> float:
    """The most that any output's metric has worsened. Rounded, so that 0.98 − 0.97 is 0.01."""
    sign = -1 if metric in ERRORS else 1
    # Precision becomes undefined when the positive class is never given, which is all lost.
    falls = [sign * (before[name] - after.get(name, 0)) for name in watched_metrics(before, metric)]
    return round(float(np.max(falls)), 12)


def watched_metrics(names: Iterable[str], metric: str | None = None) -> list[str]:
    """Each output's `metric`; left out, its accuracy or its R²."""
    pattern = f"(^|_)(?<!balanced_)(?<!average_)({metric or 'accuracy|r2'})$"
    return [name for name in names if re.search(pattern, name)]


def size_costs(model: gn.Model) -> dict[str, float]:
    return {name: getattr(model.costs, name) for name in BUDGETS.values()}


def _profiles(model: gn.Model, saliency: Values) -> dict[str, object]:
    """Each array's sum, and a histogram on a log scale that all share. Its first bin is open."""
    masks = model.masks
    left = {name: values[masks.get(name, True)].ravel() for name, values in saliency.items()}
    powers = {name: np.log10(values.clip(1e-99, 1e99)) for name, values in left.items()}
    everything = np.concatenate([[], *powers.values()])
    high = ceil(everything.max(initial=-99))
    low = floor(
        np.quantile(np.append(everything[everything > -99], high - 1), 0.02, method="lower")
    )
    return {
        name: {
            "sum": float(left[name].sum()),
            "powers": [low, high],
            "counts": np.histogram(each.clip(low), _BINS, (low, high))[0].tolist(),
        }
        for name, each in powers.items()
    }


def rounded(value: Any) -> Any:
    """Five digits are plenty, and the report is a good part of a small model's file."""
    match value:
        case float():
            return float(f"{value:.5g}")
        case list():
            return list(map(rounded, value))
        case dict():
            return {key: rounded(entry) for key, entry in value.items()}
    return value
