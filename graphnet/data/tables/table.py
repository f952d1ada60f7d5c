"""A table's columns by name, from a file, a data frame, a dict or a list of records."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from graphnet.data.arrays import Array, Place
from graphnet.data.tables.cells import name_key, text_of, tidy
from graphnet.data.tables.column import Cells, Column, column_of
from graphnet.data.tables.database import Database
from graphnet.data.tables.layout import MARGIN, Layout, Records, find_layout
from graphnet.data.tables.text_file import open_text
from graphnet.errors import DataError, nearest_name, suggest
from graphnet.ir import Dims

SMALL_FILE = 2**18  # bytes. Python splits a smaller file faster than DuckDB reads it.
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")


def is_frame(x: object) -> bool:
    return hasattr(x, "columns")


def is_records(x: object) -> bool:
    return isinstance(x, list | tuple) and bool(x) and isinstance(x[0], Mapping)


class Table:
    """A table's columns by name, as they were read and before any encoding.

    `names` are the columns, `rows` is their length, and `title` names the table in errors.

    Args:
        source: The `Path` of a CSV, Parquet or spreadsheet file, a data frame, a dict of columns, a
            list of records or an array. With no header, its columns are c1 to cN.
        expected: Names that a file's header holds, which help to find it.
        encoding: A text file's encoding. By default it is detected.
    """

    def __init__(self, source: Any, expected: Collection[str] = (), encoding: str | None = None):
        self.title = str(source) if isinstance(source, Path) else "the table"
        self._layout: Layout | None = None
        self.is_text_file = False
        self._columns: list[Any]  # Those of a frame become a Column when they are first used.
        if isinstance(source, Path):
            header = self._read(source, expected, encoding)
        else:
            header, self._columns = _in_memory(source)
            self.rows = _common_length(self._columns)
        self.has_header = header is not None
        self.unnamed = {f"c{at + 1}" for at, name in enumerate(header or []) if not name.strip()}
        self.rename(header or [""] * len(self._columns))

    def __getitem__(self, name: str) -> Column:
        return self._column(self.position(name))

    def position(self, name: str) -> int:
        """Returns the number of the column `name`, or raises a `DataError`."""
        return self._positions[name if name in self._positions else self.require([name])[0]]

    def rename(self, names: Sequence[str]) -> None:
        """Gives the columns these names. One with neither a name nor values is left out."""
        named = [
            (tidy(name) or f"c{at + 1}", at)
            for at, name in enumerate(names)
            if name.strip() or not self.has_header or any(map(text_of, self._column(at).sample))
        ]
        self._positions = dict(named)
        self.names = tuple(self._positions)
        if repeated := [name for name, times in Counter(n for n, _ in named).items() if times > 1]:
            raise DataError(f"{self.title} has several columns named {repeated[0]!r}. Rename one.")
        self._by_key = defaultdict(list)
        for name in self.names:
            self._by_key[name_key(name)].append(name)

    def find(self, name: str) -> str | None:
        """Returns the table's own spelling of `name`, ignoring case and separators, or None."""
        alike = [name] if name in self._positions else self._by_key.get(name_key(name), [])
        return alike[0] if len(alike) == 1 else None

    def require(self, names: Collection[str], why: str = "") -> list[str]:
        """Returns the table's own spelling of each name, or raises a `DataError`.

        `why` is the error's advice if the table has no similar name.
        """
        found = {name: self.find(name) for name in names}
        if missing := [name for name, own in found.items() if own is None]:
            listed = ", ".join(map(repr, missing[:5])) + (", ..." if len(missing) > 5 else "")
            others = set(self.names) - set(found.values())
            hint = suggest(missing[0], others or self.names)
            if why and not nearest_name(missing[0], others):
                hint = why
            if not self.has_header:
                hint = f"It has no header, so its columns are {self.names[0]} to {self.names[-1]}."
            raise DataError(f"{self.title} has no column {listed}. {hint}")
        return list(map(str, found.values()))

    def text(self, name: str) -> Array:
        """Returns the cells of the column `name` as an array of strings, as they were written."""
        codes, values = self[name].cells
        return np.asarray(np.array(list(map(text_of, values)), object)[codes])

    def refuse(self, name: str, cell: object, problem: str) -> NoReturn:
        """Raises a `DataError` with `problem`, at the first row whose value is `cell`."""
        row = int(np.argmax(self.text(name) == text_of(cell)))
        raise DataError(f"{self.place_in([name])((row,))}: {text_of(cell)!r:.60} {problem}")

    def place_in(self, names: Sequence[str], dims: Dims = ()) -> Place:
        """Returns a function that names the cell behind an index of an array [rows, *dims].

        `names` has the column for each flat position of a row.
        """

        def place(index: Dims) -> str:
            where = f"row {index[0]}"
            if self._layout:
                where = f"line {next(islice(self._layout.rows(), index[0], None), '?')[0]}"
            column = int(np.ravel_multi_index(index[1:], dims)) if dims else 0
            return f"{self.title}, {where}, column {names[column]!r}"

        return place

    def _column(self, at: int) -> Column:
        if not isinstance(self._columns[at], Column):
            self._columns[at] = column_of(self._columns[at])
        column: Column = self._columns[at]
        return column

    def _read(
        self, path: Path, expected: Collection[str], encoding: str | None
    ) -> list[str] | None:
        status = path.stat()
        warn = partial(_warn_once, path, status.st_mtime_ns)
        with path.open("rb") as stream:
            is_parquet = stream.read(4) == b"PAR1"
        if is_parquet:
            header, self._columns = (database := Database(path)).load_parquet()
            self.rows = database.rows
            return header
        if path.suffix.lower() in _JSON:  # Its commas could pass for those of a CSV file.
            raise DataError(
                f"{path} is JSON, which graphnet does not read as a table. Save it as CSV or "
                "Parquet, or in Python pass a data frame or a list of dicts."
            )
        if path.suffix.lower() in _WORKBOOKS:
            self._layout = layout = find_layout(path, _sheet(path, expected, warn), expected, warn)
        else:
            file = open_text(path, encoding, (database := Database(path)).sniff, warn)
            self._layout = layout = find_layout(path, file.records, expected, warn)
            self.is_text_file = True
            # A query takes time in proportion to the number of columns.
            if status.st_size > max(SMALL_FILE, layout.width**2):
                self._columns, self.rows = database.load_text(file, layout), database.rows
                return layout.header
        rows = [cells for _, cells in layout.rows()]
        self.rows = len(rows) - layout.footer_length(rows[-MARGIN:])
        columns = zip(*rows[: self.rows], strict=True) if self.rows else [()] * layout.width
        self._columns = [Column(Cells.of(cells)) for cells in columns]
        return layout.header


@lru_cache(1024)
def _warn_once(path: Path, modified: int, message: str) -> None:
    """Warns once for each version of a file, which is often read several times."""
    warnings.warn(f"{path}: {message}", stacklevel=1)


def _sheet(path: Path, expected: Collection[str], warn: Callable[[str], None]) -> Records:
    """The records of the largest visible sheet, preferring those that hold the `expected` names."""
    from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        read = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = [sheet for sheet in map(read, names) if sheet.end]
    except CalamineError as error:
        raise DataError(f"{path} cannot be read as a spreadsheet: {error}.") from error
    if not sheets:
        raise DataError(f"{path} is empty.")

    def merit(sheet: CalamineSheet) -> tuple[bool, int]:
        top = {name_key(text_of(cell)) for row in sheet.to_python(nrows=MARGIN) for cell in row}
        return top >= set(map(name_key, expected)), sheet.height * sheet.width

    sheet = max(sheets, key=merit)
    if len(sheets) > 1:
        warn(f"it has several sheets. Only {sheet.name!r} is read.")
    rows, first = sheet.to_python(), (sheet.start or (0, 0))[0] + 1

    def records() -> Iterator[tuple[int, list[Any]]]:
        return enumerate(rows, first)

    return records


def _in_memory(source: Any) -> tuple[list[str] | None, list[Any]]:
    """The header and the columns."""
    if isinstance(source, np.ndarray):
        names = source.dtype.names
        return (list(names), [source[name] for name in names]) if names else (None, list(source.T))
    if is_records(source):
        if not all(isinstance(record, Mapping) for record in source):
            raise DataError("in a list of records, each must be a dict.")
        keys = dict.fromkeys(chain.from_iterable(source))
        source = {key: [record.get(key) for record in source] for key in keys}
    if hasattr(source, "items"):  # a dict, or pandas
        pairs = list(source.items())
    elif hasattr(source, "__len__"):
        pairs = [(name, source[name]) for name in getattr(source, "column_names", source.columns)]
    else:
        raise DataError(f"a {type(source).__name__} cannot be read. Collect it into a data frame.")
    columns = [[column] if _is_single(column) else column for _, column in pairs]
    return [str(name) for name, _ in pairs], columns


def _is_single(value: object) -> bool:
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return isinstance(value, str | bytes) or not is_sized


def _common_length(columns: list[Any]) -> int:
    shapes = {getattr(column, "shape", (len(column),)) for column in columns}
    if len(shapes) != 1 or len(min(shapes)) != 1:
        raise DataError(
            "a table's columns must be single values, or lists of one length; not of shapes "
            f"{sorted(shapes)}."
        )
    return int(shapes.pop()[0])
