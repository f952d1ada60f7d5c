"""One column of a table, in the types that its source gave it."""

import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from graphnet.data.arrays import Array
from graphnet.data.tables.cells import Readings, native
from graphnet.data.tables.dates import DAY

# Cells that are converted in bulk: numbers with this decimal mark or with none, dates, or times.
Form = Literal["", ".", ",", "date", "time"]

EXACT_BELOW = 2.0**53  # Larger whole numbers may share a float.
_SAMPLE = 200  # rows
_DTYPE_KINDS = {"date": "M", "time": "m"}
_PLAIN = {
    mark: re.compile("-?(?:0|[1-9][0-9]*)" + (mark and f"(?:[{mark}][0-9]+)?"))
    for mark in ("", ".", ",")
}


class Cells(NamedTuple):
    """A dictionary-encoded column: row i holds `values[codes[i]]`, which is None if missing."""

    codes: Array
    values: list[Any]

    @classmethod
    def of(cls, data: Array | Sequence[object]) -> "Cells":
        if isinstance(data, np.ndarray) and data.dtype.kind in "fiubMm":
            distinct, codes = np.unique(data, return_inverse=True)
            return cls(codes, list(map(native, distinct)))
        cells: Sequence[Any] = data.tolist() if isinstance(data, np.ndarray) else data
        if not set(map(type, cells)) <= {str, type(None)}:
            return cls._of_objects(cells)
        code_of = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        return cls(np.fromiter(map(code_of.get, cells), np.int32, len(cells)), list(code_of))

    @classmethod
    def _of_objects(cls, cells: Sequence[Any]) -> "Cells":
        """Tells cells apart by type too, since True equals 1. Lists and dicts become text."""
        code_of: dict[tuple[type, Any], int] = {}
        keys = ((type(cell), cell if isinstance(cell, Hashable) else str(cell)) for cell in cells)
        codes = [code_of.setdefault(key, len(code_of)) for key in keys]
        values = [None if kind is type(np.ma.masked) else native(cell) for kind, cell in code_of]
        return cls(np.array(codes, np.int32), values)

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.values))


class BulkParse(NamedTuple):
    """A column whose plain cells have been parsed at once. The others need a rule's parser."""

    values: Array  # float64 for each row, NaN if empty. A parser fills in the other `rows`.
    rows: Array
    cells: Cells  # of those rows
    readings: dict[object, list[Readings]]  # of those cells, cached for each kind of rule


class Column:
    """One column's cells. It caches what has been parsed of them."""

    def __init__(self, data: Array | Cells, is_categorical: bool = False):
        self._data = data
        self.is_categorical = is_categorical  # whether the source says so
        self._parses: dict[Form, BulkParse] = {}

    @cached_property
    def cells(self) -> Cells:
        return self._data if isinstance(self._data, Cells) else Cells.of(self._data)

    @cached_property
    def sample(self) -> list[Any]:
        """Cells from all over the column. They suggest a type, which all the cells then confirm."""
        rows = len(self._data.codes if isinstance(self._data, Cells) else self._data)
        codes, values = self._cells_at(sample_rows(rows))
        return [values[code] for code in codes.tolist()]

    def distinct_count(self) -> int:
        return len(self.cells.values)

    def parse_in_bulk(self, form: Form) -> BulkParse:
        """Parses the cells that are plainly of `form`. Only the latest result is cached."""
        if "" in self._parses and form in (".", ","):  # Whole numbers are plain under any mark.
            form = ""
        if form not in self._parses:
            values = self._plain(form)
            rows = np.flatnonzero(np.abs(values) >= EXACT_BELOW)
            values = values.copy() if len(rows) and values is self._data else values
            self._parses = {form: BulkParse(values, rows, self._cells_at(rows), {})}
        return self._parses[form]

    def _plain(self, form: Form) -> Array:
        """Each row's value: NaN for an empty cell, and inf for one that is not plain."""
        data = self._data
        if isinstance(data, Cells) or data.dtype.kind not in _DTYPE_KINDS.get(form, "fiu"):
            codes, cells = self.cells
            return np.asarray(np.array([_plain(cell, form) for cell in cells], np.float64)[codes])
        if data.dtype.kind in "fiu":
            return data.astype(np.float64, copy=False)
        ticks = data.astype(f"{data.dtype.kind}8[us]").view(np.int64)
        return np.where(np.isnat(data), np.nan, ticks / 1e6 / (DAY if form == "date" else 1))

    def _cells_at(self, rows: Array) -> Cells:
        if not len(rows):
            return Cells(rows, [])
        if not isinstance(self._data, Cells):
            return Cells.of(self._data[rows])
        used, codes = np.unique(self.cells.codes[rows], return_inverse=True)
        return Cells(codes, [self.cells.values[code] for code in used.tolist()])


def column_of(data: Any) -> Column:
    """Wraps a list, an array, or a column of pandas, polars or Arrow."""
    if type(data) is np.ndarray and data.dtype.kind in "fiu":
        return Column(data)
    declared = str(getattr(data, "dtype", getattr(data, "type", ""))).lower()
    is_categorical = declared.startswith(("categor", "enum", "dictionary"))
    if isinstance(data, list | tuple):
        is_floats = set(map(type, data)) == {float}
        return Column(np.array(data) if is_floats else Cells.of(data))
    if isinstance(data, np.ma.MaskedArray) and data.mask.any():
        if data.dtype.kind in "fMm":
            return Column(np.where(data.mask, np.array(None, data.dtype), data.data))  # NaN or NaT
        codes, values = Cells.of(data.compressed())
        every = np.full(len(data), len(values))
        every[~data.mask] = codes
        return Column(Cells(every, [*values, None]))
    if hasattr(data, "factorize"):  # pandas
        if data.dtype.kind == "M":
            return Column(data.to_numpy("datetime64[us]", na_value=np.datetime64("NaT")))
        if data.dtype.kind in "iub" and not isinstance(data.dtype, np.dtype):
            data = data.astype("category")  # As floats, whole numbers with gaps would be rounded.
        if re.match(r"categor|(large_)?str(ing)?\b", str(data.dtype)):
            codes, distinct = data.factorize(use_na_sentinel=False)
            return Column(Cells(codes, list(map(native, distinct.tolist()))), is_categorical)
    array = np.asarray(data)
    if (array.dtype.kind == "f" and "int" in declared) or is_categorical:
        array = np.array(data.to_pylist() if hasattr(data, "to_pylist") else list(data), object)
    return Column(array if array.dtype.kind in "fiuMm" else Cells.of(array), is_categorical)


def sample_rows(rows: int) -> Array:
    return np.arange(rows) if rows <= _SAMPLE else np.linspace(0, rows - 1, _SAMPLE).astype(int)


def _plain(cell: Any, form: Form) -> float:
    if cell is None or cell == "":
        return np.nan
    if form in _PLAIN and isinstance(cell, str):
        return float(cell.replace(",", ".")) if _PLAIN[form].fullmatch(cell) else np.inf
    is_plain = form in _PLAIN and type(cell) in (int, float)
    return float(cell) if is_plain and abs(cell) < EXACT_BELOW else np.inf
