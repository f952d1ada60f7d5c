"""Reads a CSV file. DuckDB finds the dialect and parses; it may neither skip nor retype a cell."""

import csv
import math
import re
import shutil
import tempfile
import warnings
import weakref
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from graphnet.data.arrays import Array, Place, first_false
from graphnet.errors import DataError, suggest
from graphnet.ir import Dims

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The first that decodes is taken.
_DIALECT = """quote='"', escape='"', comment='', skip=0"""
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")


class Table:
    """A file's columns by name. With no header they are c1 to cN."""

    def __init__(self, path: Path, expected: Collection[str] = ()):
        """A first line that holds all the `expected` names is a header, whatever it looks like."""
        import duckdb

        self.path = path
        folder = tempfile.mkdtemp(prefix="graphnet-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._copy = Path(folder, "table.csv")
        text = _read_text(path)
        self._first_line = 1 + len(text) - len(text.lstrip("\n"))
        self._copy.write_text(text.strip("\n") + "\n", encoding="utf-8", newline="\n")
        self._database = duckdb.connect()
        self._database.execute("SET enable_progress_bar = false")
        self._delimiter, looks_headed = self._sniff()

        first = [cell.strip() for cell in next(self._records())[1]]
        self.has_header = (bool(expected) and set(expected) <= set(first)) or (
            looks_headed and not any(map(_NUMBER.fullmatch, first))
        )
        self.names = tuple(
            cell if cell and self.has_header else f"c{position}"
            for position, cell in enumerate(first, start=1)
        )
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise DataError(f"{path} has several columns named {repeated[0]!r}. Rename one.")

    def require(self, names: Collection[str]) -> None:
        if missing := [name for name in names if name not in self.names]:
            listed = ", ".join(map(repr, missing[:5])) + (", ..." if len(missing) > 5 else "")
            hint = self._why_missing(missing[0], names)
            raise DataError(f"{self.path} has no column {listed}. {hint}")

    def numbers(self, names: Sequence[str]) -> Array:
        """[rows, columns] of finite numbers."""
        values = self.numbers_or_nan(names)
        if not (good := np.isfinite(values)).all():
            row, column = first_false(good)
            cell = str(self.text(names[column])[row])
            problem = f"{cell!r:.60} is not a number" if cell.strip() else "the cell is empty"
            if _NUMBER.fullmatch(cell.strip()) and "," in cell:
                problem += " (write numbers with a decimal point and no grouping)"
            raise DataError(
                f"{self.place_in([names[column]])((row,))}: {problem}. "
                "Correct the cell, or leave the column out."
            )
        return values

    def numbers_or_nan(self, names: Sequence[str]) -> Array:
        # To DuckDB 1_2 is twelve; in a table it is an id.
        number = "coalesce(try_cast(replace({}, '_', '?') AS DOUBLE), 'nan'::DOUBLE)"
        return np.stack(self._select(number, names), axis=1)

    def text(self, name: str) -> Array:
        """A column's cells as they were written."""
        return self._select("coalesce({}, '')", [name])[0]

    def place_in(self, names: Sequence[str], dims: Dims = ()) -> Place:
        """For an array [rows, *dims] that was made of these columns."""

        def place(index: Dims) -> str:
            line, _ = next(islice(self._records(), index[0] + self.has_header, None))
            column = int(np.ravel_multi_index(index[1:], dims)) if dims else 0
            return f"{self.path}, line {line}, column {names[column]!r}"

        return place

    def _why_missing(self, name: str, wanted: Collection[str]) -> str:
        for line, cells in islice(self._records(), 1, 20):
            if name in cells:
                return f"If line {line} is the header, remove the lines above it."
        if len(self.names) == 1:
            return (
                "It reads as a single column. Separate cells by commas, semicolons or tabs, "
                "and close every quote."
            )
        if not self.has_header:
            return f"It has no header, so its columns are {self.names[0]} to {self.names[-1]}."
        return suggest(name, [other for other in self.names if other not in wanted] or self.names)

    def _sniff(self) -> tuple[str, bool]:
        query = f"SELECT Delimiter, HasHeader FROM sniff_csv(?, {_DIALECT}, ignore_errors=true)"
        delimiter, has_header = self._query(query, str(self._copy))
        return str(delimiter[0]), bool(has_header[0])

    def _select(self, expression: str, names: Sequence[str]) -> list[Array]:
        """Users' names never enter the query: it knows the columns by position."""
        self.require(names)
        ids = {name: f"c{position}" for position, name in enumerate(self.names)}
        selected = ", ".join(expression.format(ids[name]) + f" AS {ids[name]}_" for name in names)
        query = (
            f"SELECT {selected} FROM read_csv(?, delim=?, header=?, columns=?, "
            f"auto_detect=false, {_DIALECT})"
        )
        types = dict.fromkeys(ids.values(), "VARCHAR")
        try:
            return self._query(query, str(self._copy), self._delimiter, self.has_header, types)
        except DataError:
            self._refuse_ragged_lines()
            raise

    def _query(self, query: str, *parameters: object) -> list[Array]:
        import duckdb

        try:
            result = self._database.execute(query, parameters).fetchnumpy()
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(str(self._copy), str(self.path))
            raise DataError(f"{self.path} is not valid CSV ({cause}). Is a quote open?") from error
        return [np.asarray(column) for column in result.values()]

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each record with its line, which DuckDB does not tell. Too slow for all but errors."""
        with self._copy.open(encoding="utf-8") as file:
            reader = csv.reader(file, delimiter=self._delimiter, skipinitialspace=True)
            line, width = self._first_line, 0
            try:
                for cells in reader:
                    width = width or len(cells)
                    if cells or width == 1:  # in a single column, a blank line is an empty cell
                        yield line, cells or [""]
                    line = self._first_line + reader.line_num
            except csv.Error as error:
                raise DataError(f"{self.path}, line {line}: {error}. Is a quote open?") from error

    def _refuse_ragged_lines(self) -> None:
        for line, cells in self._records():
            if len(cells) != len(self.names):
                raise DataError(
                    f"{self.path}, line {line}: the number of cells is {len(cells)}, but the first "
                    f"line has {len(self.names)}. Remove any title or notes around the table, and "
                    f"put quotes around text that holds {self._delimiter!r}."
                )


def _read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    # A table has too few words for the library's own ranking, which takes UTF-8 for Korean.
    readings = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf)
    reading = min(readings, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if reading is None or "\0" in str(reading):
        raise DataError(
            f"{path} is not UTF-8 text. Data is a CSV file, a .npz file or a folder of IDX files."
        )
    if reading.encoding == "cp1252":
        message = f"{path} is read as Windows-1252. If its text looks wrong, save it as UTF-8."
        warnings.warn(message, stacklevel=1)
    text = str(reading).replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise DataError(f"{path} is empty.")
    return re.sub(r"\n +(?=\n|\Z)", "\n", text)  # A line of spaces is a blank line.
