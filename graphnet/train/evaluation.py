"""Evaluates a model on a data set, and as a baseline, a constant that ignores the inputs."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NoReturn

import numpy as np

from graphnet.data import Dataset
from graphnet.data.series import Series
from graphnet.errors import DataError, SpecError, suggest
from graphnet.state.answers import in_units, positive_class, true_values
from graphnet.state.heads import Head
from graphnet.state.inference import node_result, require_rows, run_chunks
from graphnet.state.model_state import ModelState
from graphnet.train.metrics import (
    CLASS_METRICS,
    NUMBER_METRICS,
    Array,
    BinaryMetrics,
    ClassMetrics,
    MulticlassMetrics,
    NumberMetrics,
    Results,
)
from graphnet.transforms import lower_evaluation

ALL_METRICS = (*CLASS_METRICS, *NUMBER_METRICS)

_MOST_UNNAMED_COLUMNS = 16  # Columns of a wider target get no metrics of their own.
_CHUNK_VALUES = 2**20


class Metrics(dict[str, float]):
    """The dict of metrics by name that `model.evaluate` returns.

    A metric that the data does not define, such as the AUC of a single class, is left out. The dict
    `undefined` has each of those, with the reason.
    """

    def __init__(self, given: Results | Iterable[tuple[str, float | str]] = ()):
        results = dict(given)
        super().__init__({name: x for name, x in results.items() if not isinstance(x, str)})
        self.undefined = {name: x for name, x in results.items() if isinstance(x, str)}

    def explain_undefined(self) -> str:
        """A sentence that says which metrics are left out and why, or "" if none is."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.undefined.items():
            by_reason.setdefault(reason, []).append(name)
        parts = [f"{', '.join(names)}, since {reason}" for reason, names in by_reason.items()]
        return f"left out as undefined: {'; '.join(parts)}." if parts else ""

    def __missing__(self, name: str) -> NoReturn:
        reason = self.undefined.get(name)
        raise KeyError(f"{name} is undefined, since {reason}" if reason else name)


def evaluate(model: ModelState, data: Dataset, metrics: Collection[str] = ALL_METRICS) -> Metrics:
    """The mean loss, and those of `metrics` that apply to each head."""
    compiled = model.programs.with_loss(lower_evaluation, data)
    require_rows(data)
    head_metrics, loss = _HeadMetrics(model, metrics), 0.0
    for _, chunk, executable in run_chunks(model, compiled, data):
        loss += float(executable.result("loss")) * chunk.rows
        found = {
            head: head.by_position(node_result(model, chunk, executable, head.node))
            for head in head_metrics.heads
        }
        head_metrics.add(chunk, {head: in_units(model, head, x) for head, x in found.items()})
    return Metrics({"loss": loss / data.rows} | head_metrics.results(data.unseen))


def baseline(model: ModelState, data: Dataset) -> Metrics:
    """The metrics of always giving the commonest class of `data`, or its mean."""
    require_rows(data)
    head_metrics, weights = _HeadMetrics(model, ALL_METRICS), dict.fromkeys(model.heads, 0.0)
    sums = {head: np.zeros(()) for head in model.heads}
    for chunk in _chunks(model, data):
        for head, truth in true_values(model, chunk, model.heads).items():
            sums[head] = sums[head] + _totals(head, truth, each := head.weights_by_position(chunk))
            weights[head] += each.sum()
    constants = {
        head: _constant(head, total / (weights[head] or 1)) for head, total in sums.items()
    }
    for chunk in _chunks(model, data):
        shapes = {head: (len(head.weights_by_position(chunk)), *head.dims) for head in constants}
        head_metrics.add(
            chunk, {head: np.broadcast_to(x, shapes[head]) for head, x in constants.items()}
        )
    return Metrics(head_metrics.results(data.unseen))


def main_metrics(model: ModelState) -> list[str]:
    """The names of the loss, and of each head's accuracy or else its RMSE and R²."""
    return ["loss"] + [
        prefix + name
        for head, prefix in _prefixes(model).items()
        for name in (["accuracy"] if head.classifies else ["rmse", "r2"])
    ]


def require_monitor(model: ModelState, validation: Dataset) -> None:
    """Raises an error unless early stopping's metric can be measured on `validation`."""
    rule = model.train.early_stopping
    if rule is None or rule.series == "val_loss" or not rule.needs_validation:
        return
    name, found = rule.series.removeprefix("val_"), baseline(model, validation)
    if name not in found | found.undefined:
        advice = suggest(name, ["loss", *found, *found.undefined])
        raise SpecError(f"early_stopping.monitor: this model has no metric {name!r}. {advice}")
    # Whether precision is defined depends on the model's answers, so the baseline cannot tell.
    is_precision = name in (prefix + "precision" for prefix in _prefixes(model).values())
    if name in found.undefined and not is_precision:
        raise DataError(
            f"early stopping cannot watch {name!r}: in the validation data, "
            f"{found.undefined[name]}. Hold out more rows, or watch another metric."
        )


class _HeadMetrics:
    """Accumulates the metrics of all of a model's heads, and gives them their full names."""

    def __init__(self, model: ModelState, wanted: Collection[str]):
        for name in set(wanted) - {"loss", *ALL_METRICS}:
            raise SpecError(f"there is no metric {name!r}. {suggest(name, ALL_METRICS)}")
        self._model, self._wanted, self._weight = model, wanted, 0.0
        self.heads = [head for head in model.heads if set(wanted) & set(_names(head))]
        self._metrics = {head: self._metrics_of(head) for head in self.heads}

    def add(self, chunk: Dataset, values: Mapping[Head, Array]) -> None:
        weights = _weights(chunk)
        if not self.heads or not weights.any():
            return
        for head, truth in true_values(self._model, chunk, self.heads).items():
            each = head.weights_by_position(chunk)
            kept = slice(None) if each.all() else each > 0
            found, truth, each = values[head][kept], truth[kept], each[kept]
            if series := _series(self._model):  # Each step of a forecast counts as a row.
                found, truth = (x.reshape(-1, series.targets) for x in (found, truth))
                each = each.repeat(series.horizon)
            self._metrics[head].add(found, truth, each)
        self._weight += float(weights.sum())

    def results(self, unseen: float) -> Results:
        """`unseen` is the weight of the rows whose label the model lacks, which count as wrong."""
        results: Results = {}
        prefixes = _prefixes(self._model)
        for head, metrics in self._metrics.items():
            nothing: Results = dict.fromkeys(_names(head), "every row has the weight 0")
            for name, value in (metrics.results() if self._weight else nothing).items():
                if name == "accuracy" and not isinstance(value, str):
                    value *= self._weight / (self._weight + unseen)
                if (name if head.classifies else name.rpartition("_")[2]) in self._wanted:
                    results[prefixes[head] + name] = value
        return results

    def _metrics_of(self, head: Head) -> ClassMetrics | NumberMetrics:
        model = self._model
        if not head.classifies:
            return NumberMetrics(_column_names(model, head))
        if len(classes := model.classes(head)) > 2:
            return MulticlassMetrics(head, classes, self._wanted)
        return BinaryMetrics(head, classes, positive_class(model, head), self._wanted)


def _names(head: Head) -> tuple[str, ...]:
    return CLASS_METRICS if head.classifies else NUMBER_METRICS


def _prefixes(model: ModelState) -> dict[Head, str]:
    """The prefix of each head's metrics: its node, and also its target if the node has several."""
    if len(model.heads) == 1:
        return {model.heads[0]: ""}
    uses = Counter(head.node for head in model.heads)
    return {
        head: f"{head.node}_{head.target}_" if uses[head.node] > 1 else f"{head.node}_"
        for head in model.heads
    }


def _column_names(model: ModelState, head: Head) -> list[str]:
    """The names of a numeric target's columns, if each is to get metrics of its own."""
    if series := _series(model):
        return series.names[: series.targets] if series.targets > 1 else []
    if head.target not in model.graph.targets or len(head.dims) != 1 or head.dims[0] == 1:
        return []
    [width], encoding = head.dims, model.preprocessor.encoding
    if encoding and len(encoding.target_names) == width:
        return encoding.target_names
    return [f"y{at}" for at in range(width)] if width <= _MOST_UNNAMED_COLUMNS else []


def _series(model: ModelState) -> Series | None:
    encoding = model.preprocessor.encoding
    return encoding.series if encoding and len(model.heads) == 1 else None


def _weights(chunk: Dataset) -> Array:
    weights = chunk.row_weights
    return np.ones(chunk.rows) if weights is None else weights.astype(np.float64)


def _chunks(model: ModelState, data: Dataset) -> Iterator[Dataset]:
    width = sum(int(np.prod(head.dims)) for head in model.heads)
    size = max(_CHUNK_VALUES // max(width, 1), 1)
    return (data.take(slice(start, start + size)) for start in range(0, data.rows, size))


def _totals(head: Head, truth: Array, weights: Array) -> Array:
    """The total weight of each class, or the weighted sum of each number, over the rows."""
    if head.classifies:
        return head.class_totals(truth, weights)
    return np.tensordot(weights, truth.reshape(len(truth), *head.dims), 1)


def _constant(head: Head, means: Array) -> Array:
    """A value of the head's node that gives the commonest class, or the mean."""
    if head.task == "classes":
        return np.asarray(np.arange(len(means)) == means.argmax(), np.float64)
    return np.asarray(means.argmax(axis=0), np.float64) if head.classifies else means
