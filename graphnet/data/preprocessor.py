"""Checks data against a graph and encodes it as a `Dataset`. All data reaches a model this way."""

from dataclasses import replace
from itertools import chain

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import Array, Rows, by_name, checked_weights, require_equal_rows
from graphnet.data.column_types import ColumnTypes
from graphnet.data.dataset import Dataset
from graphnet.data.encoding import Encoding
from graphnet.data.idx import Part
from graphnet.data.inputs import InputEncoder, Warned
from graphnet.data.quick_check import QuickCheck
from graphnet.data.row_encoder import MOST_ROWS, RowEncoder
from graphnet.data.series import Steps
from graphnet.data.sources import Source, SourceReader
from graphnet.data.tables import Table
from graphnet.data.target_encoder import TargetEncoder, rules_by_target
from graphnet.data.targets import Targets, read_targets
from graphnet.errors import DataError
from graphnet.graph import Graph
from graphnet.ir.ragged import Ragged
from graphnet.spec import DataSpec


class Preprocessor:
    """Makes the `Dataset`s of one graph. Training data adds its columns and labels to `encoding`.

    With `for_gpu`, inputs that are on the GPU stay there. Targets are always checked on the host.
    """

    def __init__(self, graph: Graph, encoding: Encoding | None = None, for_gpu: bool = False):
        self._graph, self._targets = graph, graph.targets
        self._options = graph.spec.data or DataSpec()
        self._warned = Warned()
        self._inputs = InputEncoder(graph, self._warned, for_gpu)
        self._is_typed = any(each.dtype != "float" for each in graph.inputs.values())
        # Whether inputs have values to check, so that no array may skip the checks.
        self.checks_values = self._is_typed or bool(graph.index_bounds)
        self.set_encoding(encoding)

    def set_encoding(self, encoding: Encoding | None) -> None:
        """Replaces the encoding, and drops the fast paths that were made for the old one."""
        self.encoding = encoding
        self.quick_check: QuickCheck | None = None
        self._row_encoder: RowEncoder | None = None  # made once a small table has passed
        (self._first_input, dims), *others = self._inputs.shapes.items()
        encodes = encoding and (encoding.changes_inputs or encoding.series)
        # The shape of a row of an array that can be fed unchanged, if there is such a shape.
        self._plain_dims = None if others or encodes or self.checks_values else dims or None

    def open(
        self, x: object, y: object = None, part: Part = "train", with_targets: bool = True
    ) -> Source:
        """Opens data without encoding it. Columns with no header get the model's names."""
        targets = self._targets if with_targets else ()
        return SourceReader(self._graph.spec, targets, self.encoding).open(x, y, part)

    def inputs(self, x: object) -> Dataset:
        """The data to predict for. From an IDX folder, it reads the test files."""
        # The fast paths come first, since `predict` on one row waits for them.
        if type(x) is np.ndarray and x.shape[1:] == self._plain_dims and x.dtype.kind in "fiub":
            return Dataset({self._first_input: x})
        if self._row_encoder and (rows := self._row_encoder.encode(x)):
            return Dataset(rows)
        if isinstance(x, Dataset):
            return self._updated(x)
        source = self.open(x, part="test", with_targets=False)
        if not isinstance(source.x, Table):
            inputs = self._inputs.of_arrays(source.x, self.encoding)
        elif self.encoding and self.encoding.series:
            steps = self._steps(source)
            inputs = self._inputs.of_windows(steps, steps.starts(with_targets=False), self.encoding)
        else:
            inputs = self._table_inputs(source, source.x)
        return Dataset(inputs, sizes=self._inputs.sizes(inputs))

    def check_values(self, arrays: dict[str, Rows]) -> None:
        """The checks that remain for arrays whose shapes and types `inputs` has accepted."""
        self._inputs.check_rows(arrays)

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
            return self._updated(x)
        source = self.open(x, y, part)
        if not isinstance(source.x, Table):
            inputs = self._inputs.of_arrays(source.x, self.encoding)
            given, are_codes = self._array_targets(source.y), bool(source.files)
            return self._assemble(inputs, given, row_weights, self.encoding, part, are_codes)
        if self.encoding and self.encoding.series:
            return self._series_examples(source, self.encoding, row_weights, part)
        return self._table_examples(source, source.x, row_weights, part)

    def last_windows(self, x: object) -> tuple[Dataset, dict[str, Array]]:
        """The window that ends each series of a table, and columns for the steps after those."""
        source = self.open(x, part="test", with_targets=False)
        if not (self.encoding and self.encoding.series and isinstance(source.x, Table)):
            raise DataError("a forecast needs a table, and a model trained with data.window.")
        starts = (steps := self._steps(source)).last_starts()
        return Dataset(self._inputs.of_windows(steps, starts, self.encoding)), steps.future(starts)

    def _updated(self, data: Dataset) -> Dataset:
        """Fits a `Dataset` that a pass has made, or that is older than a pruning of features."""
        if self._inputs.has_named_sizes:  # A pass may give lists of rows, as `predict` does.
            inputs, targets = (
                {name: Ragged.of(x) if isinstance(x, list) else x for name, x in part.items()}
                for part in (data.inputs, data.targets)
            )
            sizes = data.sizes or self._inputs.sizes(inputs)
            data = replace(data, inputs=inputs, targets=targets, sizes=sizes)
        if not (self.encoding and self.encoding.picks):
            return data
        picked, shapes = self.encoding.picked, self._inputs.shapes
        return replace(data, inputs={n: picked(n, x, shapes[n]) for n, x in data.inputs.items()})

    def _table_inputs(self, source: Source, table: Table) -> dict[str, Rows]:
        """The inputs to predict for. After one small table, later ones take a fast path."""
        encoding = self._inputs.encoding_for(source, table, self.encoding or Encoding(), False)
        inputs = self._inputs.of_table(source, table, encoding, False)
        is_first = not (self._row_encoder or self.checks_values) and encoding is self.encoding
        if is_first and table.rows <= MOST_ROWS and encoding.features:
            self._row_encoder = RowEncoder(encoding, self._inputs.shapes, self._warned)
        return inputs

    def _learn_quick_check(self, x: Array, y: Array, part: Part) -> Dataset:
        """Checks two arrays in full, and remembers a quick check for arrays like them."""
        data = self.examples(Source(x, y), part=part)
        encoding = self.encoding
        translates = encoding and (encoding.classes or encoding.scales or encoding.picks)
        if not (translates or self._is_typed or self._inputs.has_named_sizes):
            [target] = self._targets.values()
            bounds = self._graph.index_bounds.get(self._first_input)
            self.quick_check = QuickCheck.learn(x, y, data, target, bounds)
        return data

    def _array_targets(self, y: object) -> dict[str, Targets]:
        return {
            name: Targets.of_array(each, f"target {name!r}", self._targets[name].dims)
            for name, each in by_name(y, self._targets, "y", "target").items()
        }

    def _steps(self, source: Source) -> Steps:
        """A table's rows in time order. Reports its missing and clipped values."""
        assert self.encoding and self.encoding.series and isinstance(source.x, Table)
        steps = self.encoding.series.steps(source.x)
        if source.remarks is not None:
            source.remarks |= steps.remarks()
        elif remarks := "; ".join(f"{name!r} has {t}" for name, t in steps.remarks().items()):
            self._warned.once(f"in {source.x.title}, {remarks:.1000}.", remarks)
        return steps

    def _series_examples(
        self, source: Source, encoding: Encoding, row_weights: object, part: Part
    ) -> Dataset:
        """Windows with their targets. A window has the weight of its target's first row."""
        steps, [name] = self._steps(source), self._targets
        series, own = steps.series, steps.series.names[: steps.series.targets]
        if source.y is not None or set(source.target_names) - set(map(steps.table.find, own)):
            raise DataError(f"the model forecasts the columns {own!s:.200}. Leave out the target.")
        starts, remark = steps.example_starts(part == "train")
        self._warned.once(remark)
        if row_weights is not None:
            weights = checked_weights(row_weights)
            require_equal_rows({steps.table.title: steps.rows, "row_weights": weights})
            row_weights = weights[steps.rows[starts + series.window]]
        given = {name: Targets(steps.targets(starts), steps.place_of_targets(starts))}
        inputs = self._inputs.of_windows(steps, starts, encoding)
        data = self._assemble(inputs, given, row_weights, encoding, part, are_codes=False)
        data.split_keys = steps.split_keys(starts)
        return data

    def _table_examples(
        self, source: Source, table: Table, row_weights: object, part: Part
    ) -> Dataset:
        """The rows of a table that have their targets."""
        is_training, options = part == "train", self._options
        encoding = self._inputs.encoding_for(
            source, table, self.encoding or Encoding(), is_training
        )
        if not source.target_names:
            given, rows = self._array_targets(source.y), np.arange(table.rows)
        else:
            rules = rules_by_target(table, source.target_names, self._targets, encoding, options)
            given, rows, remark = read_targets(table, rules)
            self._warned.once(remark)
            if not encoding.targets:
                encoding = encoding.model_copy(update={"targets": tuple(chain(*rules.values()))})
        inputs = self._inputs.of_table(source, table, encoding, is_training)
        if len(rows) < table.rows:
            inputs = {name: storage.taken(array, rows) for name, array in inputs.items()}
            if row_weights is not None:
                weights = checked_weights(row_weights)
                row_weights = weights[rows] if len(weights) == table.rows else weights
        keys, names = None, options.split_columns
        if is_training and names and all(map(table.find, names)):
            keys = ColumnTypes(table, options).split_keys(encoding.features)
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
        """Joins encoded inputs to their targets. `are_codes` is as for `Targets.classes_for`."""
        name, first = next(iter(inputs.items()))
        if not len(first):
            raise DataError("the data has no rows.")
        weights = None if row_weights is None else checked_weights(row_weights)
        arrays = {f"input {name!r}": first}
        arrays |= {f"target {name!r}": y.by_row(y.values) for name, y in given.items()}
        require_equal_rows(arrays | ({} if weights is None else {"row_weights": weights}))
        sizes = self._inputs.sizes(inputs)
        encoder = TargetEncoder(encoding, len(first), part == "train", are_codes, self._warned)
        targets = {n: encoder.encode(n, y, self._targets[n], sizes) for n, y in given.items()}
        # The new labels are kept only now, so that data which is refused leaves no trace.
        if part == "train" and encoder.encoding is not self.encoding:
            self.set_encoding(encoder.encoding)
        labels = (name for name, y in targets.items() if y.ndim == len(self._targets[name].dims))
        data = Dataset(inputs, targets, frozenset(labels), weights, sizes=sizes)
        if not encoder.is_known.all():
            data = data.take(np.flatnonzero(encoder.is_known))
            data.unseen = float((~encoder.is_known * (1 if weights is None else weights)).sum())
        return data
