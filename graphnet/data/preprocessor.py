"""Checks data against a graph, and encodes it. All data reaches a model this way."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import (
    Array,
    Place,
    Rows,
    as_numbers,
    first_false,
    place_in,
    require,
    require_fitting,
    require_indices,
    shaped,
)
from graphnet.data.categories import Category
from graphnet.data.column_types import ColumnTypes, Rule
from graphnet.data.dataset import Dataset
from graphnet.data.encoding import Encoding
from graphnet.data.idx import Part
from graphnet.data.numeric import Number
from graphnet.data.quick_check import QuickCheck
from graphnet.data.row_encoder import RowEncoder
from graphnet.data.sequences import Sizes, flat_values, named_input, sizes_of
from graphnet.data.series import Steps
from graphnet.data.sources import Source, SourceReader
from graphnet.data.tables import Table
from graphnet.data.targets import (
    Targets,
    checked_target,
    class_count,
    columns_by_target,
    read_targets,
    target_rule,
)
from graphnet.data.texts import Texts, TokenInputs, are_texts, text_columns
from graphnet.errors import DataError
from graphnet.graph import Graph
from graphnet.ir import is_named
from graphnet.ir.ragged import Ragged
from graphnet.spec import DataSpec

_NO_TOKENIZER = "For text the model needs a tokenizer: --tokenizer, or tokenizer= in Python."


class Preprocessor:
    """Checks data against one graph. Training data adds its columns and labels to `encoding`."""

    def __init__(self, graph: Graph, encoding: Encoding | None = None, for_gpu: bool = False):
        self._for_gpu = for_gpu  # Then inputs that are on the GPU stay there; targets never do.
        self._graph, self._spec = graph, graph.spec
        self._options = graph.spec.data or DataSpec()
        self._inputs = {name: graph.shapes[name] for name in graph.inputs}
        self._has_sizes = any(map(is_named, self._inputs.values()))
        self._targets = graph.targets
        self._index_bounds = graph.index_bounds
        self._is_typed = any(each.dtype != "float" for each in graph.spec.inputs.values())
        self.checks_values = self._is_typed or bool(self._index_bounds)
        self._signed_inputs = graph.signed_inputs
        self._warned: set[object] = set()
        self.set_encoding(encoding)

    def set_encoding(self, encoding: Encoding | None) -> None:
        self.encoding = encoding
        self._needs_table = bool(encoding and encoding.changes_inputs)
        self._series = encoding and encoding.series
        self.quick_check: QuickCheck | None = None
        self._row_encoder: RowEncoder | None = None  # made once a single row has passed every check
        is_plain = len(self._inputs) == 1 and not (
            self._needs_table or self._series or self.checks_values
        )
        self._plain_input, dims = next(iter(self._inputs.items()))
        self._plain_dims = dims if is_plain and dims else None

    def inputs(self, x: object) -> Dataset:
        """Data to predict for. Of an IDX folder, the test files."""
        # First, since `predict` on one row waits for this.
        if type(x) is np.ndarray and x.shape[1:] == self._plain_dims and x.dtype.kind in "fiub":
            return Dataset({self._plain_input: x})
        if self._row_encoder and (row := self._row_encoder.encode(x)):
            return Dataset(row)
        if isinstance(x, Dataset):
            return self._narrowed(x)
        source = self.open(x, part="test", with_targets=False)
        if not isinstance(table := source.x, Table):
            inputs = self._array_inputs(source.x)
            return Dataset(inputs, sizes=self._sizes(inputs))
        if self._series:
            steps = self._steps(source)
            return Dataset(self._windows(steps, steps.starts(with_targets=False)))
        encoding = self._encoding_for(source, table, "test")
        inputs = self._table_inputs(source, table, encoding, "test")
        data = Dataset(inputs, sizes=self._sizes(inputs))
        is_first = not (self._row_encoder or self.checks_values) and encoding is self.encoding
        if is_first and table.rows == 1 and encoding.features:
            self._row_encoder = RowEncoder(encoding, self._inputs, self._warned)
        return data

    def examples(
        self, x: object, y: object = None, row_weights: object = None, *, part: Part = "train"
    ) -> Dataset:
        """Inputs with their targets. With a file, `y` may name the targets' columns or arrays."""
        if type(x) is np.ndarray and type(y) is np.ndarray and row_weights is None:
            known = self.quick_check and self.quick_check.examples(x, y)
            return known or self._learn_quick_check(x, y, part)
        if isinstance(x, Dataset):
            if y is not None or row_weights is not None:
                raise DataError("a Dataset holds its own targets and row weights. Pass it alone.")
            return self._narrowed(x)
        source = self.open(x, y, part)
        if isinstance(source.x, Table) and self._series:
            return self._series_examples(source, row_weights, part)
        if isinstance(source.x, Table):
            return self._table_examples(source, source.x, row_weights, part)
        inputs, given = self._array_inputs(source.x), self._array_targets(source.y)
        return self._assemble(inputs, given, row_weights, self.encoding, part, bool(source.files))

    def last_windows(self, x: object) -> tuple[Dataset, dict[str, Array]]:
        """The window that ends each series of a table, and columns for the steps after those."""
        source = self.open(x, part="test", with_targets=False)
        if not (self._series and isinstance(source.x, Table)):
            raise DataError("a forecast needs a table, and a model trained with data.window.")
        starts = (steps := self._steps(source)).last_starts()
        return Dataset(self._windows(steps, starts)), steps.future(starts)

    def open(
        self, x: object, y: object = None, part: Part = "train", with_targets: bool = True
    ) -> Source:
        """A table's columns are named as the model knows them."""
        targets = self._targets if with_targets else ()
        return SourceReader(self._spec, targets, self.encoding).open(x, y, part)

    def _narrowed(self, data: Dataset) -> Dataset:
        if self._has_sizes:  # A pass may have put in lists of rows, as `predict` gives them.
            inputs, targets = (
                {name: Ragged.of(x) if isinstance(x, list) else x for name, x in part.items()}
                for part in (data.inputs, data.targets)
            )
            sizes = data.sizes or self._sizes(inputs)
            data = replace(data, inputs=inputs, targets=targets, sizes=sizes)
        if not (self.encoding and self.encoding.picks):
            return data
        return replace(
            data, inputs={name: self._picked(name, x) for name, x in data.inputs.items()}
        )

    def _sizes(self, inputs: Mapping[str, Rows]) -> Sizes:
        return sizes_of(self._graph, inputs) if self._has_sizes else {}

    def _picked(self, name: str, array: Array) -> Array:
        return self.encoding.picked(name, array, self._inputs[name]) if self.encoding else array

    def _learn_quick_check(self, x: Array, y: Array, part: Part) -> Dataset:
        data = self.examples(Source(x, y), part=part)
        encoding = self.encoding
        translates = encoding and (encoding.classes or encoding.scales or encoding.picks)
        if not (translates or self._is_typed or self._has_sizes):
            [target], bounds = self._targets.values(), self._index_bounds.get(self._plain_input)
            self.quick_check = QuickCheck.learn(x, y, data, target, bounds)
        return data

    def _array_targets(self, y: object) -> dict[str, Targets]:
        given = _by_name(y, self._targets, "y", "target")
        return {
            name: Targets.of_array(each, f"target {name!r}", self._targets[name].dims)
            for name, each in given.items()
        }

    def _array_inputs(self, x: object) -> dict[str, Rows]:
        if self.encoding and self._needs_table:
            raise DataError(
                "the model was trained on a table, whose columns it encodes, and a bare array "
                "would skip that. Pass a file, a data frame or a dict with the columns "
                f"{self.encoding.feature_names!s:.200}."
            )
        if self.encoding and self.encoding.tokenizer and (texts := Texts.in_list(x)):
            return self._text_inputs(self.encoding, texts)
        inputs = {}
        for name, value in _by_name(x, self._inputs, "x", "input").items():
            what = f"input {name!r}"
            if name in self._index_bounds and are_texts(value):
                raise DataError(f"{what} takes indices, not text. {_NO_TOKENIZER}")
            if is_named(dims := self._inputs[name]):
                inputs[name] = named_input(value, dims, what, self._for_gpu)
            else:
                array = self._picked(name, self._numbers(value, what))
                inputs[name] = shaped(array, dims, what)
            self._check_indices(name, *flat_values(inputs[name], what))
        if len(inputs) > 1:
            _require_equal_rows({f"input {name!r}": array for name, array in inputs.items()})
        return inputs

    def _numbers(self, value: object, what: str) -> Array:
        """Windows that the user has cut are in their own units, as those of a table are."""
        if not (series := self._series):
            return as_numbers(value, what, self._for_gpu)
        dims = series.window, len(series.variables)
        return series.standardised(shaped(as_numbers(value, what), dims, what))

    def _steps(self, source: Source) -> Steps:
        assert self._series and isinstance(source.x, Table)
        steps = self._series.steps(source.x)
        if source.remarks is not None:
            source.remarks |= steps.remarks()
        elif remarks := "; ".join(f"{name!r} has {t}" for name, t in steps.remarks().items()):
            self._warn_once(remarks, f"in {source.x.title}, {remarks:.1000}.")
        return steps

    def _windows(self, steps: Steps, starts: Array) -> dict[str, Rows]:
        [(name, dims)] = self._inputs.items()
        return {name: shaped(self._picked(name, steps.inputs(starts)), dims, "a window")}

    def _series_examples(self, source: Source, row_weights: object, part: Part) -> Dataset:
        """A row's weight counts for the window whose target starts there."""
        steps, [name] = self._steps(source), self._targets
        series, own = steps.series, steps.series.names[: steps.series.targets]
        if source.y is not None or set(source.target_names) - set(map(steps.table.find, own)):
            raise DataError(f"the model forecasts the columns {own!s:.200}. Leave out the target.")
        starts, remark = steps.example_starts(part == "train")
        self._warn_once(remark, remark)
        if row_weights is not None:
            weights = _checked_weights(row_weights)
            _require_equal_rows({steps.table.title: steps.rows, "row_weights": weights})
            row_weights = weights[steps.rows[starts + series.window]]
        given = {name: Targets(steps.targets(starts), steps.place_of_targets(starts))}
        inputs = self._windows(steps, starts)
        data = self._assemble(inputs, given, row_weights, self.encoding, part, are_codes=False)
        data.split_keys = steps.split_keys(starts)
        return data

    @cached_property
    def _token_inputs(self) -> TokenInputs:
        return TokenInputs(self._graph)

    def _text_inputs(self, encoding: Encoding, texts: Texts) -> dict[str, Rows]:
        assert encoding.tokenizer
        inputs, remark = self._token_inputs.filled(encoding.tokenizer, texts)
        for name, rows in inputs.items():
            self._check_indices(name, *flat_values(rows, f"input {name!r}"))
        self._warn_once(remark, remark)
        return inputs

    def _check_indices(self, name: str, array: Array, place: Place) -> None:
        if (dtype := self._spec.inputs[name].dtype) != "float":
            require_fitting(array, np.dtype(dtype), place)
        if name in self._index_bounds:
            require_indices(array, self._index_bounds[name], place, name in self._signed_inputs)

    def _warn_once(self, subject: object, message: str) -> None:
        if message and subject not in self._warned:
            warnings.warn(message, stacklevel=1)
            self._warned.add(subject)

    def _encoding_for(self, source: Source, table: Table, part: Part) -> Encoding:
        """A model that has learnt nothing about tables takes their numbers as they are."""
        encoding, options = self.encoding or Encoding(), self._options
        targets = source.target_names or options.target_names
        if encoding.tokenizer:
            return self._with_text_columns(encoding, source, table, targets)
        if source.text_names or self._has_sizes:
            raise DataError(
                f"a table cannot fill the model's inputs {list(self._inputs)}. {_NO_TOKENIZER}"
            )
        if encoding.features:
            return encoding
        table.require(options.left_out if part == "train" else ())
        left_out = {own: why for name, why in options.left_out.items() if (own := table.find(name))}
        unused = {*map(table.find, targets), *left_out}
        names = [name for name in table.names if name not in unused]
        if part == "train":
            features = tuple(map(ColumnTypes(table, options).number, names))
        else:
            features = tuple(
                Number(name=n, missing=options.missing, decimal=options.decimal) for n in names
            )
        return encoding.model_copy(
            update={"columns": table.names, "features": features, "left_out": left_out}
        )

    def _with_text_columns(
        self, encoding: Encoding, source: Source, table: Table, targets: Collection[str]
    ) -> Encoding:
        """A model that was never trained on a table looks for its text in each one."""
        names = source.text_names or self._options.text_names or encoding.texts
        if not names and len(names := tuple(text_columns(table, self._options, targets))) > 1:
            self._warn_once(names, f"the columns {list(names)} are read as a pair. See --text.")
        if names == encoding.texts:
            return encoding
        return encoding.model_copy(update={"columns": table.names, "texts": names})

    def _table_inputs(
        self, source: Source, table: Table, encoding: Encoding, part: Part
    ) -> dict[str, Rows]:
        if encoding.tokenizer:
            return self._text_inputs(encoding, Texts.in_table(table, encoding.texts))
        encoded, remarks = encoding.encode(table, self._inputs, part == "train")
        for name, (array, place) in encoded.items():
            self._check_indices(name, array, place)
            storage.require_finite(array, place, "lies too far from the training data")
        if source.remarks is not None:
            for name, _ in remarks:
                source.remarks[name] = "; ".join(t for key, t in remarks.items() if key[0] == name)
        elif new := [
            f"{key[0]!r} has {t}" for key, t in remarks.items() if key not in self._warned
        ]:
            warnings.warn(f"in {table.title}, {'; '.join(new):.1000}.", stacklevel=1)
        self._warned.update(remarks)
        return {name: array for name, (array, _) in encoded.items()}

    def _target_rules(
        self, table: Table, names: Sequence[str], encoding: Encoding
    ) -> dict[str, list[Rule]]:
        """By the graph's target. A column under another name is parsed as the training one was."""
        if used := [name for name in map(table.find, encoding.input_names) if name in names]:
            raise DataError(f"{used[0]!r} is one of the model's features, not its target.")
        by_name = {table.find(rule.name): rule for rule in encoding.targets}
        saved = (
            by_name
            if by_name.keys() == set(names)
            else dict(zip(names, encoding.targets, strict=False))
        )
        ordered = list(map(str, saved)) if len(saved) == len(names) else names
        types, rules = ColumnTypes(table, self._options), {}
        for target, columns in columns_by_target(ordered, self._targets).items():
            is_numeric = len(columns) > 1 or not class_count(self._targets[target])
            labels = [label for label in encoding.classes.get(target, ()) if isinstance(label, str)]
            rules[target] = [
                saved[name].model_copy(update={"name": name})
                if name in saved
                else Category(name=name, missing=self._options.missing, not_missing=tuple(labels))
                if labels
                else target_rule(types, name, is_numeric)
                for name in columns
            ]
        return rules

    def _table_examples(
        self, source: Source, table: Table, row_weights: object, part: Part
    ) -> Dataset:
        encoding = self._encoding_for(source, table, part)
        if not source.target_names:
            given, rows = self._array_targets(source.y), np.arange(table.rows)
        else:
            rules = self._target_rules(table, source.target_names, encoding)
            given, rows, remark = read_targets(table, rules)
            self._warn_once(remark, remark)
            if not encoding.targets:
                encoding = encoding.model_copy(update={"targets": tuple(chain(*rules.values()))})
        inputs = self._table_inputs(source, table, encoding, part)
        if len(rows) < table.rows:
            inputs = {name: storage.taken(array, rows) for name, array in inputs.items()}
            if row_weights is not None:
                weights = _checked_weights(row_weights)
                row_weights = weights[rows] if len(weights) == table.rows else weights
        keys, names = None, self._options.split_columns
        if part == "train" and names and all(map(table.find, names)):
            keys = ColumnTypes(table, self._options).split_keys(encoding.features)
        data = self._assemble(inputs, given, row_weights, encoding, part, are_codes=True)
        data.split_keys = keys and keys.take(rows)
        return data

    def _assemble(
        self,
        inputs: dict[str, Rows],
        given: dict[str, Targets],
        row_weights: object,
        encoding: Encoding | None,
        part: Part,
        are_codes: bool,
    ) -> Dataset:
        name, first = next(iter(inputs.items()))
        if not len(first):
            raise DataError("the data has no rows.")
        weights = None if row_weights is None else _checked_weights(row_weights)
        arrays = {f"input {name!r}": first} | {
            f"target {n!r}": t.by_row(t.values) for n, t in given.items()
        }
        _require_equal_rows(arrays | ({} if weights is None else {"row_weights": weights}))
        targets, is_known, sizes = {}, np.ones(len(first), bool), self._sizes(inputs)
        for name, each in given.items():
            what = f"target {name!r}"
            target = each.in_numbers(self._targets[name], sizes, what)
            known = encoding.classes.get(name) if encoding else None
            is_one_hot = target.task == "classes" and each.values.shape[1:] == target.dims
            if not is_one_hot and (classes := known or each.classes_for(target, are_codes)):
                values, unknown = each.class_numbers(classes)
                is_known &= each.all_in_row(values >= 0)
                if unknown and (part == "train" or not is_known.any()):
                    raise DataError(unknown)
                self._warn_once(unknown, unknown and f"{unknown} Such rows count as wrong.")
                values = values.clip(0)
                encoding = (
                    encoding if known else (encoding or Encoding()).with_classes(name, classes)
                )
            else:
                values = as_numbers(each.as_numbers(what), what)
            targets[name] = checked_target(values, target, what, each.place)
            if encoding and name in encoding.scales:
                targets[name] = self._standardised(name, targets[name], encoding, each.place, part)
            targets[name] = each.by_row(targets[name])
        if part == "train" and encoding is not self.encoding:  # Refused data leaves no trace.
            self.set_encoding(encoding)
        labels = (name for name, y in targets.items() if y.ndim == len(self._targets[name].dims))
        data = Dataset(inputs, targets, frozenset(labels), weights, sizes=sizes)
        if not is_known.all():
            data = data.take(np.flatnonzero(is_known))
            data.unseen = float((~is_known * (1 if weights is None else weights)).sum())
        return data

    def _standardised(
        self, name: str, y: Array, encoding: Encoding, place: Place, part: Part
    ) -> Array:
        """Training clips the outliers that fitting found. Judging takes the targets as they are."""
        low, high = np.array([scale.bounds for scale in encoding.scales[name]]).T
        if part == "train" and not (usual := ~((y < low) | (y > high)) | np.isinf(y)).all():
            at = first_false(usual)
            self._warn_once(
                (name, "outliers"),
                f"{place(at[: 1 + (y[0].size > 1)])}: the target {y[at]:g} lies far from the "
                f"others. Training clips {(~usual).sum():,} such. If it marks a gap, list it in "
                "data.missing.",
            )
            y = np.where(usual, y, y.clip(low, high))
        means, stds = encoding.moments(name)
        return np.asarray((y - means) / stds)


def _by_name(given: object, names: Collection[str], argument: str, role: str) -> dict[str, object]:
    if isinstance(given, np.ndarray) or not isinstance(given, Mapping):
        if len(names) == (given is not None):
            return dict.fromkeys(names, given)
        if not names:
            raise DataError(f"the model takes no {role} from the data. Leave out {argument}.")
        form = "an array for" if len(names) == 1 else "a dict with an array for each"
        raise DataError(f"{argument} must be {form} {role} {', '.join(map(repr, names))}.")
    if given.keys() != set(names):
        raise DataError(f"{argument} has the keys {list(given)}; the {role}s are {list(names)}.")
    return {name: given[name] for name in names}


def _checked_weights(row_weights: object) -> Array:
    weights = shaped(as_numbers(row_weights, "row_weights"), (), "row_weights")
    good = np.isfinite(weights) & (weights >= 0)
    require(good, weights, place_in("row_weights"), "is not a finite number of 0 or more")
    return weights


def _require_equal_rows(arrays: dict[str, Rows]) -> None:
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{what} has {len(array)}" for what, array in arrays.items())
        raise DataError(f"the numbers of rows differ: {counts}.")
