"""Gathers and scatters along the first axis of a row.

An index out of range is clamped, so that no kernel leaves its buffer. The checks that
`transforms.index_checks` adds turn such an index into an error.
"""

from typing import Any

from graphnet.ir.primitive import Array, Kind, define
from graphnet.ir.primitives.reductions import summing_type
from graphnet.ir.tensor import apply


def _clamped_index(xp: Any, rows: int, indices: Array, size: int) -> tuple[Array, Array]:
    row = xp.arange(rows).reshape(rows, *[1] * (indices.ndim - 1))
    return row, xp.clip(indices, 0, size - 1)


def _scatter_rows(xp: Any, values: Array, indices: Array, combine: str = "sum") -> Array:
    function, start = (xp.add, 0) if combine == "sum" else (xp.maximum, -xp.inf)
    result = xp.full(values.shape, start, values.dtype)
    function.at(result.reshape(-1, *values.shape[indices.ndim :]), indices, values)
    return result


def _scatter_add(xp: Any, values: Array, indices: Array, size: int, over_rows: bool) -> Array:
    rows = len(indices) if len(values) == 1 else len(values)
    tables = 1 if over_rows else rows
    indices = xp.broadcast_to(indices, (rows, *indices.shape[1:]))
    values = values.astype(summing_type(values, indices.size // max(tables, 1)), copy=False)
    result = xp.zeros((tables, size, *values.shape[indices.ndim :]), values.dtype)
    xp.add.at(result, _clamped_index(xp, tables, indices, size), values)
    return result


define(
    "take",
    Kind.GATHER,
    shape=lambda table, indices: indices + table[1:],
    compute=lambda xp, table, indices: table[
        _clamped_index(xp, len(table), indices, table.shape[1])
    ],
    derivative=lambda g, y, table, indices: [
        apply("scatter_add", g, indices, size=table.dims[0], over_rows=False),
        None,
    ],
)
define(
    "scatter_add",
    Kind.SCATTER,
    shape=lambda values, indices, size, over_rows: (size, *values[len(indices) :]),
    compute=_scatter_add,
    derivative=lambda g, y, values, indices, **_: [apply("take", g, indices), None],
)
# Moves values between padded rows and packed ones. The indices count through all the table's rows,
# and through the first `merged` axes of each. Only transforms make them, so they are not clamped.
define(
    "take_rows",
    Kind.GATHER,
    shape=lambda table, indices, merged: indices + table[merged:],
    compute=lambda xp, table, indices, merged: table.reshape(-1, *table.shape[1 + merged :])[
        indices
    ],
)
# The transpose of a `take_rows` whose result has its table's shape. `combine` may be "max".
define(
    "scatter_rows", Kind.SCATTER, shape=lambda values, indices, **_: values, compute=_scatter_rows
)
# Writes values into a table, whose other entries keep whatever its buffer held.
define(
    "put",
    Kind.SCATTER,
    shape=lambda values, indices, size, over_rows: (size, *values[len(indices) :]),
)
