"""The one door through which data reaches a model."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from graphnet.data.arrays import (
    Array,
    Place,
    are_indices,
    as_array,
    as_numbers,
    place_in,
    require,
    shaped,
)
from graphnet.data.dataset import Dataset
from graphnet.data.encoding import Encoding
from graphnet.data.idx import IDX_NAME, Part, read_idx
from graphnet.data.labels import encode_labels, read_target
from graphnet.data.npz import read_npz
from graphnet.data.shortcut import Shortcut
from graphnet.data.table import Table
from graphnet.data.targets import checked_target
from graphnet.errors import DataError
from graphnet.graph import Graph


class Intake:
    """Checks data against one graph. A table or text labels given for training fit `encoding`."""

    def __init__(self, graph: Graph, encoding: Encoding | None = None):
        self.encoding = encoding
        self._inputs = {name: graph.shapes[name] for name in graph.inputs}
        self._targets = graph.targets
        self._index_limits = graph.index_limits
        data = graph.spec.data
        self._target_column = data.target if data else None
        self._ignored = tuple(data.ignore) if data else ()
        self._shortcut: Shortcut | None = None

    def inputs(self, x: object) -> Dataset:
        """Data to predict for. Of an IDX folder, the test files."""
        if type(x) is np.ndarray:  # First, since `predict` on one row waits for this.
            return Dataset(self._array_inputs(x))
        if isinstance(x, Dataset):
            return x
        if isinstance(x, (str, PathLike)):
            with _reading(x) as path:
                x = self.table(path) if _is_table(path) else self._file_inputs(path, "test")
        if isinstance(x, Table):
            return Dataset(self._table_inputs(x, self._encoding_for(x, self._target_column)))
        return Dataset(self._array_inputs(x))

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
            return x
        if isinstance(x, (str, PathLike)):
            if not (y is None or isinstance(y, str)):
                raise DataError(f"{x} holds the targets too, so y can only be a name in it.")
            with _reading(x) as path:
                if _is_table(path):
                    return self._table_examples(path, y, row_weights, part)
                x, y = self._file_inputs(path, part), self._file_targets(path, y, part)
        return self._array_examples(x, y, row_weights, part)

    def table(self, path: str | PathLike[str], target: str | None = None) -> Table:
        """A CSV file, its columns named as the model knows them."""
        fitted = self.encoding if self.encoding and self.encoding.columns else None
        target = target or self._target_column
        with _reading(path) as path:
            if not _is_table(path):
                raise DataError(f"{path} is not a table, so it has no columns.")
            table = Table(path, fitted.features if fitted else [target] if target else [])
        if fitted and not table.has_header:
            table.names = fitted.names_by_position(table)
        return table

    def _learn_shortcut(self, x: Array, y: Array, part: Part) -> Dataset:
        data = self._array_examples(x, y, None, part)
        has_labels = self.encoding and self.encoding.classes
        if not (has_labels or self._index_limits):
            self._shortcut = Shortcut.learn(x, y, data, *self._targets.values())
        return data

    def _array_examples(self, x: object, y: object, row_weights: object, part: Part) -> Dataset:
        inputs = self._array_inputs(x)
        targets = {
            name: (as_array(value, f"target {name!r}"), place_in(f"target {name!r}"))
            for name, value in _by_name(y, self._targets, "y", "target").items()
        }
        return self._assemble(inputs, targets, row_weights, self.encoding, part)

    def _array_inputs(self, x: object) -> dict[str, Array]:
        if self.encoding and self.encoding.columns and hasattr(x, "columns"):
            raise DataError("the model matches columns by name: pass the data frame as a CSV file.")
        inputs = {}
        for name, value in _by_name(x, self._inputs, "x", "input").items():
            what = f"input {name!r}"
            inputs[name] = shaped(as_numbers(value, what), self._inputs[name], what)
            if name in self._index_limits:
                self._check_indices(name, inputs[name], place_in(what))
        if len(inputs) > 1:
            _require_equal_rows({f"input {name!r}": array for name, array in inputs.items()})
        return inputs

    def _check_indices(self, name: str, array: Array, place: Place) -> None:
        size = self._index_limits[name]
        require(are_indices(array, size), array, place, f"is not an index from 0 to {size - 1}")

    def _file_inputs(self, path: Path, part: Part) -> object:
        if path.is_dir():
            return read_idx(path, part, "images")
        return read_npz(path, self._inputs, part, usual="x")

    def _file_targets(self, path: Path, name: str | None, part: Part) -> object:
        if not self._targets:
            return None
        if path.is_dir():
            if name:
                raise DataError(f"{path} is a folder of IDX files: it has no column {name!r}.")
            return read_idx(path, part, "labels")
        if name:
            return read_npz(path, [name], part)[name]
        return read_npz(path, self._targets, part, usual="y")

    def _encoding_for(self, table: Table, target: str | None) -> Encoding:
        encoding = self.encoding or Encoding()
        if encoding.columns:
            return encoding
        return encoding.with_columns(table, target, self._ignored)

    def _table_inputs(self, table: Table, encoding: Encoding) -> dict[str, Array]:
        inputs = {}
        for name, (array, place) in encoding.encode(table, self._inputs).items():
            if name in self._index_limits:
                self._check_indices(name, array, place)
            inputs[name] = array
        return inputs

    def _table_examples(
        self, path: Path, column: str | None, row_weights: object, part: Part
    ) -> Dataset:
        if len(self._targets) > 1:
            raise DataError(f"a table gives one target, not {list(self._targets)}. Use .npz.")
        column = column or (self.encoding and self.encoding.target) or self._target_column
        table = self.table(path, column)
        if self._targets and not column:
            raise DataError(
                f"name the column of {path} to predict, with --target, data.target or y. "
                f"Its first column is {table.names[0]!r} and its last is {table.names[-1]!r}."
            )
        encoding = self._encoding_for(table, column)
        if column in encoding.features:
            raise DataError(f"{column!r} is one of the model's features, not its target.")
        targets = {}
        if column:
            for name, target in self._targets.items():
                values, encoding = read_target(table, column, name, target, encoding)
                targets[name] = values, table.place_in([column])
        if part == "train" and not (self.encoding and self.encoding.columns):
            table.require(self._ignored)
        return self._assemble(
            self._table_inputs(table, encoding), targets, row_weights, encoding, part
        )

    def _assemble(
        self,
        inputs: dict[str, Array],
        given: dict[str, tuple[Array, Place]],
        row_weights: object,
        encoding: Encoding | None,
        part: Part,
    ) -> Dataset:
        name, first = next(iter(inputs.items()))
        if not len(first):
            raise DataError("the data has no rows.")
        arrays = {f"input {name!r}": first}
        targets, labels = {}, []
        for name, (values, place) in given.items():
            target, what = self._targets[name], f"target {name!r}"
            values, encoding = encode_labels(values, place, name, target, encoding)
            values = checked_target(as_numbers(values, what), target, what, place)
            arrays[what] = targets[name] = values
            if values.ndim == len(target.dims):
                labels.append(name)
        weights = None
        if row_weights is not None:
            arrays["row_weights"] = weights = _checked_weights(row_weights)
        _require_equal_rows(arrays)
        if part == "train":  # only now: data that was refused leaves no trace
            self.encoding, self._shortcut = encoding, None
        return Dataset(inputs, targets, frozenset(labels), weights)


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


def _is_table(path: Path) -> bool:
    if path.is_dir():
        return False
    if re.search(f"{IDX_NAME}$", path.name):
        raise DataError(f"{path} is one file of an IDX set. Give its folder.")
    return path.suffix.lower() != ".npz"


@contextmanager
def _reading(path: str | PathLike[str]) -> Iterator[Path]:
    try:
        yield Path(path)
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}.") from error
