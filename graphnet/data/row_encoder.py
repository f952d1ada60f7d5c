"""Encodes a few rows cell by cell, which is many times faster than building a `Table` of them."""

from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from graphnet.data.arrays import Array
from graphnet.data.encoding import Encoding, spans_of
from graphnet.data.numeric import CellWriter
from graphnet.data.tables import Table, is_frame
from graphnet.errors import DataError
from graphnet.ir import Dims

MOST_ROWS = 128  # Encoding whole columns becomes faster at about twice as many rows.

_NamesAndRows = tuple[tuple[object, ...], Sequence[Sequence[Any]]]


class RowEncoder:
    """Gives the same inputs as `Encoding.encode`, which reports all errors and new warnings.

    `warned` holds the pairs of a column and a remark that the user has been warned of already.
    """

    def __init__(self, encoding: Encoding, inputs: Mapping[str, Dims], warned: Container[object]):
        spans = zip(encoding.features, encoding.spans(), strict=True)
        self._writers = {rule.name: rule.cell_writer(span.start) for rule, span in spans}
        self._inputs = [
            (name, span, (-1, *inputs[name])) for name, span in spans_of(inputs).items()
        ]
        self._width, self._dtype, self._warned = encoding.width, encoding.dtype, warned
        self._writers_for = lru_cache(16)(self._match_columns)

    def encode(self, x: object) -> dict[str, Array] | None:
        """The inputs for a small table in memory, or None if `x` must take the general path."""
        try:
            names, rows = _names_and_rows(x)
            if not rows:
                return None
            writers = self._writers_for(names)
            values = np.zeros((len(rows), self._width), self._dtype)
            for number, cells in enumerate(rows):
                out = values[number].data
                for name, at, write in writers:
                    cell = cells[at]
                    if hasattr(cell, "__len__") and not isinstance(cell, str):
                        return None
                    if (remark := write(cell, out)) and (name, remark) not in self._warned:
                        return None
        except (DataError, ValueError, TypeError, OverflowError):
            return None
        return {name: values[:, span].reshape(shape) for name, span, shape in self._inputs}

    def _match_columns(self, names: tuple[object, ...]) -> list[tuple[str, int, CellWriter]]:
        """Each feature's name, its position among `names`, and its writer."""
        table = Table(dict.fromkeys(names, 0))
        if len(table.names) != len(names):
            raise DataError("two columns share a name.")
        return [(name, table.position(name), write) for name, write in self._writers.items()]


def _names_and_rows(x: Any) -> _NamesAndRows:
    """Reads a record, a list of them, a dict of columns or a frame. Anything else has no rows."""
    if type(x) is dict:
        values = list(x.values())
        if not values or type(values[0]) not in (list, np.ndarray):
            return tuple(x), [values]
        if len(values[0]) <= MOST_ROWS:
            return tuple(x), list(zip(*map(_cells, values), strict=True))
    elif type(x) is list and 0 < len(x) <= MOST_ROWS and type(x[0]) is dict:
        names = tuple(x[0])
        if all(type(record) is dict and tuple(record) == names for record in x[1:]):
            return names, [list(record.values()) for record in x]
    elif hasattr(x, "iloc") and x.ndim == 2 and len(x) <= MOST_ROWS:  # pandas
        # `iloc` is quicker for one row, but gives numbers alone one dtype, which would round ids.
        if len(x) == 1 and (first := x.iloc[0]).dtype.kind == "O":
            return tuple(x.columns.tolist()), [first.tolist()]
        return tuple(x.columns.tolist()), x.to_numpy(object).tolist()
    elif 0 < getattr(x, "height", 0) <= MOST_ROWS and is_frame(x):  # polars
        return tuple(x.columns), x.rows()
    return (), []


def _cells(column: Any) -> list[Any]:
    if type(column) is list:
        return column
    if type(column) is not np.ndarray or column.ndim != 1:
        raise TypeError("not a plain column")
    return list(column if column.dtype.kind in "Mm" else column.tolist())
