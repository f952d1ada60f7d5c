"""Turns arrays, tables, texts and windows into a graph's inputs, and checks their values."""

import warnings
from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import (
    Array,
    Place,
    Rows,
    as_numbers,
    by_name,
    require_equal_rows,
    require_fitting,
    require_indices,
    shaped,
)
from graphnet.data.column_types import ColumnTypes
from graphnet.data.encoding import Encoding
from graphnet.data.numeric import Number
from graphnet.data.sequences import Sizes, flat_values, named_input, sizes_of
from graphnet.data.series import Series, Steps
from graphnet.data.sources import Source
from graphnet.data.tables import Table
from graphnet.data.texts import Texts, TokenInputs, are_texts, text_columns
from graphnet.errors import DataError
from graphnet.graph import Graph
from graphnet.ir import Dims, is_named
from graphnet.ir.ragged import Ragged
from graphnet.spec import DataSpec

_NO_TOKENIZER = "For text the model needs a tokenizer: --tokenizer, or tokenizer= in Python."


class Warned(set[object]):
    """The subjects that the user has been warned about."""

    def once(self, message: str, subject: object = None) -> None:
        """Warns, unless `message` is empty or its subject is known. That defaults to itself."""
        if message and (subject := subject or message) not in self:
            warnings.warn(message, stacklevel=1)
            self.add(subject)


class InputEncoder:
    """Makes the inputs of one graph. With `for_gpu`, arrays that are on the GPU stay there."""

    def __init__(self, graph: Graph, warned: Warned, for_gpu: bool):
        self.shapes = {name: graph.shapes[name] for name in graph.inputs}
        self.has_named_sizes = any(map(is_named, self.shapes.values()))
        self._graph, self._warned, self._for_gpu = graph, warned, for_gpu
        self._options = graph.spec.data or DataSpec()
        self._checked_sizes = lru_cache(1024)(self._sizes_of_shapes)

    def sizes(self, inputs: Mapping[str, Rows]) -> Sizes:
        """Each row's value of each named size. Sizes that the graph cannot take are refused."""
        if not self.has_named_sizes:
            return {}
        rows = len(next(iter(inputs.values())))
        if not rows or any(isinstance(x, Ragged) for x in inputs.values()):
            return sizes_of(self._graph, inputs)
        shared = self._checked_sizes(tuple((name, x.shape[1:]) for name, x in inputs.items()))
        return {name: size.repeat(rows) for name, size in shared.items()}

    def of_arrays(self, x: object, encoding: Encoding | None) -> dict[str, Rows]:
        """The inputs for an array, a dict of arrays or a list of texts."""
        if encoding and encoding.changes_inputs:
            raise DataError(
                "the model was trained on a table, whose columns it encodes, and a bare array "
                "would skip that. Pass a file, a data frame or a dict with the columns "
                f"{encoding.feature_names!s:.200}."
            )
        if encoding and encoding.tokenizer and (texts := Texts.in_list(x)):
            return self._of_texts(texts, encoding)
        inputs = {}
        for name, value in by_name(x, self.shapes, "x", "input").items():
            what = f"input {name!r}"
            if name in self._graph.index_bounds and are_texts(value):
                raise DataError(f"{what} takes indices, not text. {_NO_TOKENIZER}")
            if is_named(dims := self.shapes[name]):
                inputs[name] = named_input(value, dims, what, self._for_gpu)
            else:
                array = self._numbers(value, what, encoding.series if encoding else None)
                array = encoding.picked(name, array, dims) if encoding else array
                inputs[name] = shaped(array, dims, what)
            self._check_values(name, *flat_values(inputs[name], what))
        if len(inputs) > 1:
            require_equal_rows({f"input {name!r}": array for name, array in inputs.items()})
        return inputs

    def of_table(
        self, source: Source, table: Table, encoding: Encoding, is_training: bool
    ) -> dict[str, Rows]:
        """The inputs for `table`, which `source` holds. `encoding` comes from `encoding_for`."""
        if encoding.tokenizer:
            return self._of_texts(Texts.in_table(table, encoding.texts), encoding)
        encoded, remarks = encoding.encode(table, self.shapes, is_training)
        for name, (array, place) in encoded.items():
            self._check_values(name, array, place)
            storage.require_finite(array, place, "lies too far from the training data")
        new = [f"{key[0]!r} has {text}" for key, text in remarks.items() if key not in self._warned]
        if source.remarks is not None:
            for name, _ in remarks:
                source.remarks[name] = "; ".join(t for key, t in remarks.items() if key[0] == name)
        elif new:
            warnings.warn(f"in {table.title}, {'; '.join(new):.1000}.", stacklevel=1)
        self._warned.update(remarks)
        return {name: array for name, (array, _) in encoded.items()}

    def of_windows(self, steps: Steps, starts: Array, encoding: Encoding) -> dict[str, Rows]:
        """The input for the windows of a time series that begin at the steps `starts`."""
        [(name, dims)] = self.shapes.items()
        return {name: shaped(encoding.picked(name, steps.inputs(starts), dims), dims, "a window")}

    def encoding_for(
        self, source: Source, table: Table, encoding: Encoding, is_training: bool
    ) -> Encoding:
        """`encoding`, or for a model that knows no table yet, one that takes numbers unchanged."""
        options = self._options
        targets = source.target_names or options.target_names
        if encoding.tokenizer:
            return self._with_text_columns(encoding, source, table, targets)
        if source.text_names or self.has_named_sizes:
            raise DataError(
                f"a table cannot fill the model's inputs {list(self.shapes)}. {_NO_TOKENIZER}"
            )
        if encoding.features:
            return encoding
        table.require(options.left_out if is_training else ())
        left_out = {own: why for name, why in options.left_out.items() if (own := table.find(name))}
        unused = {*map(table.find, targets), *left_out}
        names = [name for name in table.names if name not in unused]
        if is_training:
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
            self._warned.once(f"the columns {list(names)} are read as a pair. See --text.")
        if names == encoding.texts:
            return encoding
        return encoding.model_copy(update={"columns": table.names, "texts": names})

    @cached_property
    def _token_inputs(self) -> TokenInputs:
        return TokenInputs(self._graph)

    def _of_texts(self, texts: Texts, encoding: Encoding) -> dict[str, Rows]:
        assert encoding.tokenizer
        inputs, remark = self._token_inputs.filled(encoding.tokenizer, texts)
        self.check_rows(inputs)
        self._warned.once(remark)
        return inputs

    def check_rows(self, inputs: dict[str, Rows]) -> None:
        """Checks the values of inputs that have the right shapes."""
        for name, rows in inputs.items():
            self._check_values(name, *flat_values(rows, f"input {name!r}"))

    def _numbers(self, value: object, what: str, series: Series | None) -> Array:
        """Windows that the user has cut come in their own units, and are standardised here."""
        if not series:
            return as_numbers(value, what, self._for_gpu)
        dims = series.window, len(series.variables)
        return series.standardised(shaped(as_numbers(value, what), dims, what))

    def _check_values(self, name: str, array: Array, place: Place) -> None:
        """Refuses values that the input's type cannot hold, and indices out of range."""
        graph = self._graph
        if (dtype := graph.inputs[name].dtype) != "float":
            require_fitting(array, np.dtype(dtype), place)
        if name in graph.index_bounds:
            require_indices(array, graph.index_bounds[name], place, name in graph.signed_inputs)

    def _sizes_of_shapes(self, shapes: tuple[tuple[str, Dims], ...]) -> Sizes:
        """The sizes of one row whose inputs have these shapes."""
        row = {name: np.broadcast_to(0, (1, *dims)) for name, dims in shapes}
        return sizes_of(self._graph, row)
