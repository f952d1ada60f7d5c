"""Learns from the training rows how to encode the data, and what a spec's "auto" stands for."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np

from graphnet.data.arrays import Array, as_array, as_numbers
from graphnet.data.columns import Column, Scale
from graphnet.data.dataset import Split, held_out, strata_of
from graphnet.data.encoding import Encoding
from graphnet.data.labels import Answers
from graphnet.data.sources import Source
from graphnet.data.survey import Survey
from graphnet.data.tables import Table
from graphnet.errors import DataError, SpecError
from graphnet.graph import Graph, build_graph
from graphnet.ir import Dims
from graphnet.spec import DataSpec, Spec
from graphnet.spec.auto import auto_keys, filled_in, reconstructed_input

_MOST_CLASSES = 20  # More are suspect, if most rows have a label of their own.


class Lesson:
    """What the training rows of one source teach: those that `split` does not hold out."""

    def __init__(self, spec: Spec, source: Source, split: Split | None):
        self._spec, self._source, self._options = spec, source, spec.data or DataSpec()
        self._table = source.x if isinstance(source.x, Table) else None
        if not source.rows:
            raise DataError("the data has no rows.")
        self._task = _stated_task(spec)
        self._answers = self._read_answers()
        if self._answers is None:
            self._kept = np.arange(source.rows)
        else:
            self._task = self._task or self._likely_task(self._answers)
            if self._task == "classes" and self._is_one_column and auto_keys(spec):
                self._answers = _as_classes(self._answers)
            self._kept = np.arange(len(self._answers.values))
        if split:
            self._kept = np.flatnonzero(~held_out(self._strata(), split))

    def graph_and_encoding(self, graph: Graph | None = None) -> tuple[Graph, Encoding | None]:
        """Without a `graph`, builds the one that the spec's "auto" leaves open."""
        encoding = self._table_encoding(self._table, graph) if self._table else Encoding()
        if graph is None:
            spec = filled_in(self._spec, self._shapes(encoding), self._units(encoding), self._task)
            graph = build_graph(spec)
        if self._answers and len(graph.targets) == 1:
            [(name, target)] = graph.targets.items()
            if auto_keys(self._spec) and self._answers.labels is not None:
                self._answers.classes_for(target, True)
                encoding = encoding.knowing(name, tuple(self._answers.labels))
            is_scaled = auto_keys(self._spec) or (self._table and not self._is_verbatim(graph))
            if is_scaled and _is_unbounded(graph, target.node) and self._task == "numbers":
                encoding = encoding.model_copy(update={"scales": self._scales([name])})
        return graph, encoding if encoding != Encoding() else None

    def refitted(self, encoding: Encoding) -> Encoding:
        """With the figures of these rows, for the same graph."""
        features = encoding.features
        if self._table:
            features = tuple(map(self._survey(self._table).refitted, features))
        scales = self._scales(list(encoding.scales))
        return encoding.model_copy(update={"features": features, "scales": scales})

    @property
    def _is_one_column(self) -> bool:
        return self._answers is not None and prod(self._answers.values.shape[1:]) == 1

    @property
    def _awaits_images(self) -> bool:
        is_open = all(each.shape == "auto" for each in self._spec.inputs.values())
        return is_open and any(node.op == "conv2d" for node in self._spec.nodes[:1])

    def _read_answers(self) -> Answers | None:
        y = self._source.y
        if isinstance(y, Mapping) and len(y) == 1:
            [y] = y.values()
        if y is None or isinstance(y, Mapping) or reconstructed_input(self._spec):
            return None
        if self._table and isinstance(y, str):
            return self._source.column_answers(is_numeric=self._task == "numbers")
        answers = Answers.of_array(y, "y")
        if self._table and len(answers.values) != self._table.rows:
            rows = f"the table has {self._table.rows}, y has {len(answers.values)}"
            raise DataError(f"the numbers of rows differ: {rows}.")
        if answers.labels is not None and self._task == "numbers":
            raise DataError("y must hold real numbers, not text.")
        if answers.labels is None:
            answers = replace(answers, values=as_numbers(answers.values, "y"))
            if not np.isfinite(answers.values).all():
                raise DataError("y holds a value that is not a finite number. Remove its row.")
        return answers

    def _likely_task(self, answers: Answers) -> str:
        if answers.labels is not None or self._source.has_classes:
            return "classes"
        is_two_valued = self._is_one_column and len(np.unique(answers.values)) == 2
        return "classes" if is_two_valued else "numbers"

    def _strata(self) -> Array:
        """As `Dataset.split` will find them."""
        strata = None
        if self._answers:
            are_labels = self._task == "classes" and self._is_one_column
            strata = strata_of(self._answers.values, are_labels)
        return np.zeros(len(self._kept)) if strata is None else strata

    def _survey(self, table: Table) -> Survey:
        if (answers := self._answers) is None:
            return Survey(table, self._kept)
        rows = self._kept if answers.rows is None else answers.rows[self._kept]
        if not self._is_one_column:
            return Survey(table, rows)
        if self._task == "numbers":
            return Survey(table, rows, answers.values.ravel()[self._kept].astype(np.float64))
        return Survey(table, rows, answers.as_labels().values.ravel()[self._kept])

    def _table_encoding(self, table: Table, graph: Graph | None) -> Encoding:
        options, y = self._options, self._source.y
        target = y if isinstance(y, str) else options.target
        if self._awaits_images:
            raise DataError(
                f"{table.title} is a table, but the spec takes images. Start from "
                "`graphnet new tabular`; or, if the columns are pixels, state the input's shape."
            )
        table.require([*options.ignore, *options.columns])
        encoding = Encoding().verbatim(table, target, options.ignore)
        features, left_out = self._rules(self._survey(table), encoding.feature_names, graph)
        if not features:
            reasons = ", ".join(f"{name} ({why})" for name, why in left_out.items()) or "none"
            raise DataError(
                f"{table.title} has no column to learn from. Beside the target there are: "
                f"{reasons:.200}. Set a column's type in data.columns to use it all the same."
            )
        if left_out and self._source.remarks is None:
            listed = ", ".join(f"{name!r} ({why})" for name, why in left_out.items())
            warnings.warn(f"of {table.title}, these are left out: {listed:.1000}.", stacklevel=1)
        changes = {"features": tuple(features), "left_out": encoding.left_out | left_out}
        return encoding.model_copy(update=changes)

    def _rules(
        self, survey: Survey, names: list[str], graph: Graph | None
    ) -> tuple[list[Column], dict[str, str]]:
        """A stated shape that has just a position for each column gets just that."""
        if self._is_verbatim(graph):
            return [survey.plain(name, is_scaled=False) for name in names], {}
        table, columns = survey.table, self._options.columns
        stated: dict[str, str] = dict(zip(table.require(columns), columns.values(), strict=True))
        rules, left_out = survey.rules(names, stated)
        [shape] = (each.shape for each in self._spec.inputs.values())
        if shape == "auto" and not rules and list(left_out.values()) == ["id"]:
            return survey.rules(names, dict.fromkeys(names, "number") | stated)  # y against 1 to n
        fits = shape in ("auto", (sum(rule.width for rule in rules),))
        if not fits and shape == (len(names),) and all(map(survey.holds_numbers, names)):
            return [survey.plain(name, is_scaled=True) for name in names], {}
        return rules, left_out

    def _is_verbatim(self, graph: Graph | None) -> bool:
        """Whether the spec scales or arranges its inputs itself, or looks them up."""
        first, *others = self._spec.inputs.values()
        is_flat = first.shape == "auto" or len(first.shape) == 1
        nodes = graph.nodes if graph else self._spec.nodes
        is_scaled = (first.divide, first.mean, first.std) != (None, None, None)
        return is_scaled or bool(others) or not is_flat or any(n.op == "embedding" for n in nodes)

    def _shapes(self, encoding: Encoding) -> dict[str, Dims]:
        inputs, x = self._spec.inputs, self._source.x
        stated = {name: each.shape for name, each in inputs.items() if each.shape != "auto"}
        if self._table:
            if len(inputs) - len(stated) > 1:
                raise SpecError('a table can give the shape of one input, but several are "auto".')
            rest = max(1, encoding.width - sum(map(prod, stated.values())))
            return dict.fromkeys(inputs, (rest,)) | stated
        arrays = x if isinstance(x, Mapping) else dict.fromkeys(list(inputs)[:1], x)
        if arrays.keys() != inputs.keys():
            raise DataError(f"x must have an array for each of the inputs {list(inputs)}.")
        return {
            name: as_array(each, "x").shape[1:] or (1,) for name, each in arrays.items()
        } | stated

    def _units(self, encoding: Encoding) -> int | None:
        if name := reconstructed_input(self._spec):
            return self._shapes(encoding)[name][-1]
        if self._answers is None:
            return None
        if self._answers.labels is not None:
            return len(self._answers.labels)
        return self._answers.values.shape[-1] if self._answers.values.ndim > 1 else 1

    def _scales(self, names: list[str]) -> dict[str, Scale]:
        if not (names and self._answers and self._answers.labels is None):
            return {}
        return dict.fromkeys(names, Scale.of(self._answers.values[self._kept].astype(np.float64)))


def _stated_task(spec: Spec) -> str | None:
    stated = spec.data.task if spec.data else None
    if not spec.losses:
        return stated
    task = "numbers" if spec.losses[0].plugin.task == "numbers" else "classes"
    if stated not in (None, task):
        raise SpecError(
            f"the task is {stated!r}, but the loss {spec.losses[0].op!r} is for {task}. "
            'Write "loss": "auto", or name another.'
        )
    return task


def _as_classes(answers: Answers) -> Answers:
    answers = answers.as_labels()
    count, rows = len(answers.labels or ()), len(answers.values)
    if count < 2 or count > max(_MOST_CLASSES, rows / 2):
        raise DataError(
            f"the target has {count:,} label{'s' * (count != 1)} in {rows:,} rows "
            f"({answers.counted_labels()}), so there are no classes to learn. Is it the right one?"
        )
    counts = np.bincount(answers.values.ravel())
    if counts.min() == 1 and rows >= 5 * count:
        row = int(np.argmax(counts[answers.values.ravel()] == 1))
        label = (answers.labels or ())[answers.values.ravel()[row]]
        message = f"{answers.place((row,))}: no other row has the label {label!r}. Is it a slip?"
        warnings.warn(message, stacklevel=1)
    return answers


def _is_unbounded(graph: Graph, node: str) -> bool:
    """Whether it can give standardised values, as a sigmoid or a ReLU cannot."""
    return not (graph[node].activation or graph.is_activation(node) or "softmax" in graph[node].op)
