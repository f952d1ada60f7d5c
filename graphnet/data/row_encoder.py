"""Encodes a single row without building a table, which would take a hundred times as long."""

from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from graphnet.data.arrays import Array
from graphnet.data.encoding import Encoding, spans_of
from graphnet.data.numeric import CellWriter
from graphnet.data.tables import Table, is_frame
from graphnet.errors import DataError
from graphnet.ir import Dims


class RowEncoder:
    """Gives the same inputs as `Encoding.encode`, and leaves errors and new warnings to that."""

    def __init__(self, encoding: Encoding, inputs: Mapping[str, Dims], warned: Container[object]):
        spans = zip(encoding.features, encoding.spans(), strict=True)
        self._writers = {rule.name: rule.cell_writer(span.start) for rule, span in spans}
        self._inputs = [(name, span, (1, *inputs[name])) for name, span in spans_of(inputs).items()]
        self._width, self._dtype, self._warned = encoding.width, encoding.dtype, warned
        self._plan = lru_cache(16)(self._plan_for)

    def encode(self, x: Any) -> dict[str, Array] | None:
        """None unless `x` is one record, or a dict of columns or a frame with one row."""
        if type(x) is list and len(x) == 1:
            x = x[0]
        if type(x) is dict:
            names, cells = tuple(x), list(x.values())
        elif hasattr(x, "iloc") and x.ndim == 2 and len(x) == 1:  # pandas
            first = x.iloc[0]  # A row of numbers alone shares one dtype, which would round ids.
            names = tuple(x.columns.tolist())
            cells = (first if first.dtype.kind == "O" else x.to_numpy(object)[0]).tolist()
        elif getattr(x, "height", 0) == 1 and is_frame(x):  # polars
            names, cells = tuple(x.columns), x.row(0)
        else:
            return None
        row = np.zeros(self._width, self._dtype)
        out = row.data
        try:
            for name, at, write in self._plan(names):
                cell = cells[at]
                if type(cell) is list:
                    [cell] = cell
                elif type(cell) is np.ndarray:
                    if cell.shape != (1,):
                        return None
                    cell = cell[0] if cell.dtype.kind in "Mm" else cell.item()
                elif hasattr(cell, "__len__") and not isinstance(cell, str):
                    return None
                if (remark := write(cell, out)) and (name, remark) not in self._warned:
                    return None
        except (DataError, ValueError, TypeError, OverflowError):
            return None
        return {name: row[span].reshape(shape) for name, span, shape in self._inputs}

    def _plan_for(self, names: tuple[object, ...]) -> list[tuple[str, int, CellWriter]]:
        table = Table(dict.fromkeys(names, 0))
        if len(table.names) != len(names):
            raise DataError("two columns share a name.")
        return [(name, table.position(name), write) for name, write in self._writers.items()]
