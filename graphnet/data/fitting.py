"""Learns from the training rows how to encode the data, and what a spec's "auto" stands for."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from math import prod

import numpy as np

from graphnet.data.arrays import Array, as_array, as_numbers
from graphnet.data.column_types import ColumnTypes, Rule
from graphnet.data.dataset import strata_of
from graphnet.data.encoding import Encoding
from graphnet.data.features import TrainingRows, fit_features, is_verbatim
from graphnet.data.fitting_series import fit_series, refit_series
from graphnet.data.scaling import Scale
from graphnet.data.sequences import as_ragged, flat_values
from graphnet.data.sources import Source
from graphnet.data.splitting import Split, held_out
from graphnet.data.tables import Table
from graphnet.data.targets import Targets, columns_by_target, read_targets, target_rule
from graphnet.data.texts import Texts, TokenInputs, are_texts, takes_tokens, text_columns
from graphnet.data.tokenizer import Tokenizer
from graphnet.errors import DataError, SpecError
from graphnet.graph import Graph, Target, build_graph
from graphnet.ir import Dims, Size
from graphnet.spec import DataSpec, Spec
from graphnet.spec.auto import (
    auto_keys,
    auto_nodes,
    filled_in,
    reconstructed_input,
    with_option,
)

_MOST_CLASSES = 20  # More classes are refused, if most rows have a label of their own.


def fit_encoding(
    spec: Spec,
    source: Source,
    split: Split | None,
    graph: Graph | None = None,
    tokenizer: Tokenizer | None = None,
) -> tuple[Graph, Encoding | None]:
    """Fits an encoding to the rows that `split` keeps for training.

    With no `graph`, it also builds one, by filling in the spec's "auto" values.
    """
    if spec.data and spec.data.window:
        return fit_series(spec, source, split, graph)
    return _Fit(spec, source, split, graph).graph_and_encoding(tokenizer)


def refit_encoding(graph: Graph, source: Source, split: Split | None, old: Encoding) -> Encoding:
    """The encoding with the statistics of other training rows, for the same graph."""
    if old.series:
        return refit_series(graph, source, split, old)
    fit, features = _Fit(graph.spec, source, split, graph), old.features
    if old.tokenizer and old.tokenizer.is_learned:
        old = old.model_copy(
            update={"tokenizer": fit.text_encoding(None).tokenizer or old.tokenizer}
        )
    elif isinstance(source.x, Table):
        features = tuple(map(fit.training_rows(source.x).refitted, features))
    scales = old.scales | fit.scales(graph, list(old.scales))
    return old.model_copy(update={"features": features, "scales": scales})


def fit_head(
    spec: Spec, source: Source, split: Split | None, inputs: Encoding
) -> tuple[Graph, Encoding | None]:
    """Fills in "auto" from the targets alone. The inputs stay encoded as `inputs` says."""
    return _Fit(spec, source, split, None).for_targets(inputs)


class _Fit:
    """Reads the targets and chooses the training rows, from which all else is then fitted."""

    def __init__(self, spec: Spec, source: Source, split: Split | None, graph: Graph | None):
        self._spec, self._source, self._options = spec, source, spec.data or DataSpec()
        self._table, self._graph = source.x if isinstance(source.x, Table) else None, graph
        if not source.rows:
            raise DataError("the data has no rows.")
        self._targets: dict[str, Targets] = {}
        self._rows = np.arange(source.rows)  # those that have their targets
        self._kept: Array | slice = slice(None)  # those of them that are not held out
        self._task, self._heads = _stated_task(spec), self._several_heads()
        self._rules: dict[str, list[Rule]] = {}
        # A single target has the key "", since the graph that names it may not be built yet.
        self._targets = self._read_targets()
        if sole := self._targets.get(""):
            self._task = self._task or self._likely_task(sole)
            if self._task == "classes" and _is_one_column(sole) and auto_keys(spec):
                self._targets[""] = _as_classes(sole)
        # The strata are those that `Dataset.split` will find.
        found = (
            strata_of(y.by_row(y.values), self._are_labels(name))
            for name, y in self._targets.items()
        )
        strata = next((each for each in found if each is not None), np.zeros(len(self._rows)))
        keys = self._types.split_keys() if self._table else None
        held = held_out(strata, split, keys and keys.take(self._rows)) if split else None
        self._kept = slice(None) if held is None else np.flatnonzero(~held)

    def graph_and_encoding(self, tokenizer: Tokenizer | None) -> tuple[Graph, Encoding | None]:
        if tokenizer or not self._table or takes_tokens(self._spec):
            encoding = self.text_encoding(tokenizer)
        else:
            encoding = self._table_encoding(self._table)
        return self._with_targets(encoding)

    def for_targets(self, inputs: Encoding) -> tuple[Graph, Encoding | None]:
        fresh = {"targets": tuple(chain(*self._rules.values())), "classes": {}, "scales": {}}
        return self._with_targets(inputs.model_copy(update=fresh))

    def _with_targets(self, encoding: Encoding) -> tuple[Graph, Encoding | None]:
        graph = self._graph or self._built(encoding, self._task)
        sole, is_auto = self._targets.get(""), bool(auto_keys(self._spec))
        if sole and is_auto and len(graph.targets) == 1 and sole.labels is not None:
            [(name, target)] = graph.targets.items()
            sole.classes_for(target, True)
            encoding = encoding.with_classes(name, tuple(sole.labels))
        if is_auto or (self._table and not is_verbatim(self._spec, graph)):
            numeric = (name for name, target in graph.targets.items() if target.task == "numbers")
            names = [name for name in numeric if _is_unbounded(graph, graph.targets[name].node)]
            encoding = encoding.model_copy(update={"scales": self.scales(graph, names)})
        return graph, encoding if encoding != Encoding() else None

    def scales(self, graph: Graph, names: list[str]) -> dict[str, tuple[Scale, ...]]:
        """The scales of the targets `names`: one for each value of a flat row, else one for all."""
        scales = {}
        for name in names:
            if given := self._targets.get(name if self._heads else ""):
                kept = given.by_row(given.as_numbers("y"))[self._kept]
                values = flat_values(kept, "y")[0].astype(np.float64)
                is_flat = graph.targets[name].dims == (values[0].size,)
                columns = values.reshape(-1, values[0].size if is_flat else 1).T
                scales[name] = tuple(Scale.of(each, is_target=True) for each in columns)
        return scales

    def text_encoding(self, tokenizer: Tokenizer | None) -> Encoding:
        """The encoding of text. With no `tokenizer`, it learns one from the training rows."""
        encoding, texts = Encoding(), Texts.in_list(self._source.x)
        if table := self._table:
            table.require(self._options.left_out)
            targets = self._source.target_names or self._options.target_names
            texts = Texts.in_table(table, text_columns(table, self._options, targets))
            rules = tuple(chain(*self._rules.values()))
            encoding = Encoding(columns=table.names, texts=tuple(texts.columns), targets=rules)
        if texts and not tokenizer and (self._graph or takes_tokens(self._spec)):
            first = self._spec.nodes[0].options.get("vocabulary")
            most = TokenInputs(self._graph).vocabulary if self._graph else first
            strings = texts.strings(self._rows[self._kept])
            tokenizer = Tokenizer.learned_from(strings, most if isinstance(most, int) else None)
        return encoding.model_copy(update={"tokenizer": tokenizer})

    def training_rows(self, table: Table) -> TrainingRows:
        rows = self._rows[self._kept]
        name, first = next(iter(self._targets.items()), ("", None))
        if not (first and _is_one_column(first)):
            return TrainingRows(table, rows)
        if self._are_labels(name):
            return TrainingRows(table, rows, first.as_labels().values.ravel()[self._kept])
        values = first.values.ravel()[self._kept].astype(np.float64)
        scale = Scale.of(values)
        return TrainingRows(table, rows, (values.clip(*scale.bounds) - scale.mean) / scale.std)

    @cached_property
    def _types(self) -> ColumnTypes:
        assert self._table
        return ColumnTypes(self._table, self._options)

    def _built(self, encoding: Encoding, task: str | None) -> Graph:
        shapes, units = self._shapes(encoding), self._units(encoding)
        if self._spec.nodes[0].op == "ensemble" and all(len(x) > 1 for x in shapes.values()):
            raise DataError(
                "the data's rows have several axes, but an ensemble takes flat ones. Add a flatten "
                "node before it; for images, start from `graphnet new images`."
            )
        spec = self._spec
        if auto_nodes(spec, "vocabulary"):
            spec = with_option(spec, "vocabulary", self._vocabulary(encoding))
        rows = max(len(self._rows[self._kept]), 1)
        return build_graph(filled_in(spec, shapes, units, task, rows))

    def _vocabulary(self, encoding: Encoding) -> int:
        """The tokenizer's size, or for rows of ids, one more than the greatest."""
        if encoding.tokenizer:
            return encoding.tokenizer.size
        # Without a tokenizer, this is a trial graph.
        if self._table or are_texts(x := self._source.x):
            return 1
        arrays = x.values() if isinstance(x, Mapping) else [x]
        rows = (as_ragged(each, "x").values if isinstance(each, list) else each for each in arrays)
        return 1 + int(max(np.nan_to_num(as_numbers(each, "x")).max(initial=0) for each in rows))

    def _several_heads(self) -> Mapping[str, Target]:
        """The graph's targets, if there are several. Their shapes are never "auto"."""
        if len(self._spec.losses) < 2 or any(node.has_auto_units for node in self._spec.nodes):
            return {}
        targets = (self._graph or self._built(Encoding(), None)).targets
        return targets if len(targets) > 1 else {}

    def _are_labels(self, name: str) -> bool:
        task = self._heads[name].task if self._heads else self._task
        return task != "numbers" and _is_one_column(self._targets[name])

    def _read_targets(self) -> dict[str, Targets]:
        y, names, table = self._source.y, self._source.target_names, self._table
        if table and names:
            grouped = columns_by_target(names, self._heads) if self._heads else {"": list(names)}
            for name, columns in grouped.items():
                task = self._heads[name].task if self._heads else self._task
                is_numeric = task == "numbers" or len(columns) > 1
                self._rules[name] = [target_rule(self._types, each, is_numeric) for each in columns]
            targets, self._rows, _ = read_targets(table, self._rules)
            return targets
        if self._heads:
            arrays = {n: y[n] for n in self._heads if n in y} if isinstance(y, Mapping) else {}
        else:
            given = list(y.values()) if isinstance(y, Mapping) else [y]
            is_sole = y is not None and len(given) == 1 and not reconstructed_input(self._spec)
            arrays = {"": given[0]} if is_sole else {}
        return {name: self._of_array(array, name) for name, array in arrays.items()}

    def _of_array(self, y: object, name: str) -> Targets:
        # Before the graph is built, only the data shows whether there is a target a position.
        is_uneven = isinstance(y, list | tuple) and len({np.shape(row)[:1] for row in y}) > 1
        targets = Targets.of_rows(y, "y") if is_uneven else Targets.of_array(y, "y")
        if len(given := targets.by_row(targets.values)) != len(self._rows):
            rows = f"x has {len(self._rows)}, y has {len(given)}"
            raise DataError(f"the numbers of rows differ: {rows}.")
        if targets.labels is None or (self._task == "numbers" and not name):
            targets = replace(targets, values=as_numbers(targets.as_numbers("y"), "y"), labels=None)
            if not np.isfinite(targets.values).all():
                raise DataError("y holds a value that is not a finite number. Remove its row.")
        return targets

    def _likely_task(self, targets: Targets) -> str:
        if targets.labels is not None or self._source.has_classes:
            return "classes"
        is_two_valued = _is_one_column(targets) and len(np.unique(targets.values)) == 2
        return "classes" if is_two_valued else "numbers"

    def _table_encoding(self, table: Table) -> Encoding:
        is_open = all(each.shape == "auto" for each in self._spec.inputs.values())
        if is_open and self._spec.nodes[0].op == "conv2d":
            raise DataError(
                f"{table.title} is a table, but the spec takes images. Start from "
                "`graphnet new tabular`; or, if the columns are pixels, state the input's shape."
            )
        table.require(self._options.columns)
        ignored = {table.require([name])[0]: why for name, why in self._options.left_out.items()}
        targets = self._source.target_names or map(table.find, self._options.target_names)
        unused = {*targets, *ignored}
        names = [name for name in table.names if name not in unused]
        rows, verbatim = self.training_rows(table), is_verbatim(self._spec, self._graph)
        rules = fit_features(self._spec, self._types, rows, names, verbatim)
        left_out = {name: why for name, why in rules.items() if isinstance(why, str)}
        listed = ", ".join(f"{name!r} ({why})" for name, why in left_out.items())
        if len(left_out) == len(rules):
            raise DataError(
                f"{table.title} has no column to learn from. Beside the target there are: "
                f"{listed or 'none':.200}. To use a column all the same, list it in data.columns."
            )
        if left_out and self._source.remarks is None:
            warnings.warn(f"of {table.title}, these are left out: {listed:.1000}.", stacklevel=1)
        return Encoding(
            columns=table.names,
            features=tuple(rule for rule in rules.values() if not isinstance(rule, str)),
            left_out=ignored | left_out,
            targets=tuple(chain(*self._rules.values())),
        )

    def _shapes(self, encoding: Encoding) -> dict[str, Dims]:
        inputs, x = self._spec.inputs, self._source.x
        stated = {name: each.dims for name, each in inputs.items() if each.shape != "auto"}
        if len(stated) == len(inputs):
            return stated
        if encoding.tokenizer:
            return dict.fromkeys(inputs, (Size.named("time"),)) | stated
        if self._table:
            if len(inputs) - len(stated) > 1:
                raise SpecError('a table can give the shape of one input, but several are "auto".')
            rest = max(1, encoding.width - sum(map(prod, stated.values())))
            return dict.fromkeys(inputs, (rest,)) | stated
        arrays = x if isinstance(x, Mapping) else dict.fromkeys(list(inputs)[:1], x)
        if arrays.keys() != inputs.keys():
            raise DataError(f"x must have an array for each of the inputs {list(inputs)}.")
        return {
            name: as_array(each, "x").shape[1:] or (1,)
            for name, each in arrays.items()
            if name not in stated
        } | stated

    def _units(self, encoding: Encoding) -> int | None:
        if name := reconstructed_input(self._spec):
            return self._shapes(encoding)[name][-1]
        if not (sole := self._targets.get("")):
            return None
        if sole.labels is not None:
            return len(sole.labels)
        return sole.values.shape[-1] if sole.values.ndim > 1 else 1


def _is_one_column(targets: Targets) -> bool:
    return prod(targets.values.shape[1:]) == 1


def _stated_task(spec: Spec) -> str | None:
    stated = spec.data.task if spec.data else None
    if not (losses := spec.target_losses):
        return stated
    task = "numbers" if losses[0].plugin.task == "numbers" else "classes"
    if stated not in (None, task):
        raise SpecError(
            f"the task is {stated!r}, but the loss {losses[0].op!r} is for {task}. "
            'Write "loss": "auto", or name another.'
        )
    return task


def _as_classes(targets: Targets) -> Targets:
    targets = targets.as_labels()
    count, rows = len(targets.labels or ()), len(targets.values)
    if count < 2 or count > max(_MOST_CLASSES, rows / 2):
        raise DataError(
            f"the target has {count:,} label{'s' * (count != 1)} in {rows:,} rows "
            f"({targets.counted_labels()}), so there are no classes to learn. Is it the right one?"
        )
    counts = np.bincount(targets.values.ravel())
    if counts.min() == 1 and rows >= 5 * count:
        row = int(np.argmax(counts[targets.values.ravel()] == 1))
        label = (targets.labels or ())[targets.values.ravel()[row]]
        message = f"{targets.place((row,))}: no other row has the label {label!r}. Is it a slip?"
        warnings.warn(message, stacklevel=1)
    return targets


def _is_unbounded(graph: Graph, node: str) -> bool:
    """Whether a node can give standardised values, which a sigmoid or a ReLU cannot."""
    return not (graph[node].activation or graph.is_activation(node) or "softmax" in graph[node].op)
