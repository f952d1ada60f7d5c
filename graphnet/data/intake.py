"""The one door through which data reaches a model."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import (
    Array,
    Place,
    as_numbers,
    place_in,
    require,
    require_indices,
    shaped,
)
from graphnet.data.dataset import Dataset
from graphnet.data.encoding import Encoding
from graphnet.data.idx import Part
from graphnet.data.labels import Answers, class_count
from graphnet.data.shortcut import Shortcut
from graphnet.data.sources import Opener, Source
from graphnet.data.tables import Table
from graphnet.data.targets import checked_target
from graphnet.errors import DataError
from graphnet.graph import Graph
from graphnet.spec import DataSpec


class Intake:
    """Checks data against one graph. Training data adds its columns and labels to `encoding`."""

    def __init__(self, graph: Graph, encoding: Encoding | None = None, for_gpu: bool = False):
        self._for_gpu = for_gpu  # Then inputs that are on the GPU stay there; targets never do.
        self._spec = graph.spec
        self._options = graph.spec.data or DataSpec()
        self._inputs = {name: graph.shapes[name] for name in graph.inputs}
        self._targets = graph.targets
        self._index_bounds = graph.index_bounds
        self.adopt(encoding)

    def adopt(self, encoding: Encoding | None) -> None:
        self.encoding = encoding
        self._needs_table = bool(encoding and encoding.changes_inputs)
        self._shortcut: Shortcut | None = None
        is_plain = len(self._inputs) == 1 and not (self._needs_table or self._index_bounds)
        self._plain_input, dims = next(iter(self._inputs.items()))
        self._plain_dims = dims if is_plain and dims else None

    def inputs(self, x: object) -> Dataset:
        """Data to predict for. Of an IDX folder, the test files."""
        # First, since `predict` on one row waits for this.
        if type(x) is np.ndarray and x.shape[1:] == self._plain_dims and x.dtype.kind in "fiub":
            return Dataset({self._plain_input: x})
        if isinstance(x, Dataset):
            return self._narrowed(x)
        source = self.open(x, part="test", with_targets=False)
        if isinstance(source.x, Table):
            encoding = self._encoding_for(source.x, self._options.target)
            return Dataset(self._table_inputs(source.x, encoding, source.remarks))
        return Dataset(self._array_inputs(source.x))

    def examples(
        self, x: object, y: object = None, row_weights: object = None, *, part: Part = "train"
    ) -> Dataset:
        """Inputs with their targets. With a file, `y` may name the target's column or array."""
        if type(x) is np.ndarray and type(y) is np.ndarray and row_weights is None:
            known = self._shortcut and self._shortcut.examples(x, y)
            return known or self._learn_shortcut(x, y, part)
        if isinstance(x, Dataset):
            if y is not None or row_weights is not None:
                raise DataError("a Dataset holds its own targets and row weights. Pass it alone.")
            return self._narrowed(x)
        source = self.open(x, y, part)
        if isinstance(source.x, Table):
            return self._table_examples(source, source.x, row_weights, part)
        inputs, answers = self._array_inputs(source.x), self._array_answers(source.y)
        return self._assemble(inputs, answers, row_weights, self.encoding, part, bool(source.files))

    def open(
        self, x: object, y: object = None, part: Part = "train", with_targets: bool = True
    ) -> Source:
        """A table's columns are named as the model knows them."""
        targets = self._targets if with_targets else ()
        return Opener(self._spec, targets, self.encoding).open(x, y, part)

    def _narrowed(self, data: Dataset) -> Dataset:
        if not (self.encoding and self.encoding.picks):
            return data
        return replace(
            data, inputs={name: self._picked(name, x) for name, x in data.inputs.items()}
        )

    def _picked(self, name: str, array: Array) -> Array:
        return self.encoding.picked(name, array, self._inputs[name]) if self.encoding else array

    def _learn_shortcut(self, x: Array, y: Array, part: Part) -> Dataset:
        data = self.examples(Source(x, y), part=part)
        encoding = self.encoding
        translates = encoding and (encoding.classes or encoding.scales or encoding.picks)
        if not (translates or self._index_bounds):
            self._shortcut = Shortcut.learn(x, y, data, *self._targets.values())
        return data

    def _array_answers(self, y: object) -> dict[str, Answers]:
        given = _by_name(y, self._targets, "y", "target")
        return {name: Answers.of_array(each, f"target {name!r}") for name, each in given.items()}

    def _array_inputs(self, x: object) -> dict[str, Array]:
        if self.encoding and self._needs_table:
            raise DataError(
                "the model was trained on a table, whose columns it encodes, and a bare array "
                "would skip that. Pass a file, a data frame or a dict with the columns "
                f"{self.encoding.feature_names!s:.200}."
            )
        inputs = {}
        for name, value in _by_name(x, self._inputs, "x", "input").items():
            what = f"input {name!r}"
            array = self._picked(name, as_numbers(value, what, self._for_gpu))
            inputs[name] = shaped(array, self._inputs[name], what)
            self._check_indices(name, inputs[name], place_in(what))
        if len(inputs) > 1:
            _require_equal_rows({f"input {name!r}": array for name, array in inputs.items()})
        return inputs

    def _check_indices(self, name: str, array: Array, place: Place) -> None:
        if name in self._index_bounds:
            require_indices(array, self._index_bounds[name], place)

    def _encoding_for(self, table: Table, target: str | None) -> Encoding:
        encoding = self.encoding or Encoding()
        if encoding.features:
            return encoding
        return encoding.verbatim(table, target, self._options.ignore)

    def _table_inputs(
        self, table: Table, encoding: Encoding, collected: dict[str, str] | None
    ) -> dict[str, Array]:
        encoded, remarks = encoding.encode(table, self._inputs)
        for name, (array, place) in encoded.items():
            self._check_indices(name, array, place)
            storage.require_finite(array, place, "lies too far from the training data")
        if collected is not None:
            collected |= remarks
        elif remarks:
            listed = "; ".join(f"{name!r} has {remark}" for name, remark in remarks.items())
            warnings.warn(f"in {table.title}, {listed:.1000}.", stacklevel=1)
        return {name: array for name, (array, _) in encoded.items()}

    def _table_examples(
        self, source: Source, table: Table, row_weights: object, part: Part
    ) -> Dataset:
        column = table.require([source.y])[0] if isinstance(source.y, str) else None
        if part == "train" and not (self.encoding and self.encoding.features):
            table.require(self._options.ignore)
        encoding = self._encoding_for(table, column or self._options.target)
        if column and column in map(table.find, encoding.feature_names):
            raise DataError(f"{column!r} is one of the model's features, not its target.")
        answers = {} if column else self._array_answers(source.y)
        for name, target in self._targets.items() if column else ():
            known = encoding.classes.get(name, ())
            answers[name] = source.column_answers(not class_count(target), known)
        inputs = self._table_inputs(table, encoding, source.remarks)
        for rows in (each.rows for each in answers.values() if each.rows is not None):
            inputs = {name: storage.taken(array, rows) for name, array in inputs.items()}
            if row_weights is not None:
                weights = _checked_weights(row_weights)
                row_weights = weights[rows] if len(weights) == table.rows else weights
        return self._assemble(inputs, answers, row_weights, encoding, part, are_codes=True)

    def _assemble(
        self,
        inputs: dict[str, Array],
        given: dict[str, Answers],
        row_weights: object,
        encoding: Encoding | None,
        part: Part,
        are_codes: bool,
    ) -> Dataset:
        name, first = next(iter(inputs.items()))
        if not len(first):
            raise DataError("the data has no rows.")
        arrays = {f"input {name!r}": first}
        targets, labels = {}, []
        for name, answers in given.items():
            values, encoding = self._target_values(name, answers, encoding, are_codes)
            arrays[f"target {name!r}"] = targets[name] = values
            if values.ndim == len(self._targets[name].dims):
                labels.append(name)
        weights = None
        if row_weights is not None:
            arrays["row_weights"] = weights = _checked_weights(row_weights)
        _require_equal_rows(arrays)
        if part == "train" and encoding is not self.encoding:  # Refused data leaves no trace.
            self.adopt(encoding)
        return Dataset(inputs, targets, frozenset(labels), weights)

    def _target_values(
        self, name: str, answers: Answers, encoding: Encoding | None, are_codes: bool
    ) -> tuple[Array, Encoding | None]:
        """As the loss takes them, and the encoding that knows their labels."""
        target, what, values = self._targets[name], f"target {name!r}", answers.values
        known = encoding.classes.get(name) if encoding else None
        is_one_hot = target.task == "classes" and values.shape[1:] == target.dims
        if not is_one_hot and (classes := known or answers.classes_for(target, are_codes)):
            values = answers.class_numbers(classes)
            encoding = encoding if known else (encoding or Encoding()).knowing(name, classes)
        elif answers.labels is not None:
            raise DataError(f"{what} must hold real numbers, not text.")
        values = checked_target(as_numbers(values, what), target, what, answers.place)
        if scale := encoding and encoding.scales.get(name):
            values = (values - scale.mean) / scale.std
        return values, encoding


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


def _require_equal_rows(arrays: dict[str, Array]) -> None:
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{what} has {len(array)}" for what, array in arrays.items())
        raise DataError(f"the numbers of rows differ: {counts}.")
