"""Holds Parquet and large text files in DuckDB, which moves to disk what does not fit in memory.

The table is `cells`, with the columns c0, c1 and so on. Users' text never enters a query.
"""

import csv
import json
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import Array
from graphnet.data.tables.column import Cells, Column, Form, column_of, sample_rows
from graphnet.data.tables.layout import MARGIN, Layout
from graphnet.data.tables.text_file import TextFile
from graphnet.errors import DataError
from graphnet.system import own_cores

_MEMORY_MB = 1000  # DuckDB's limit. Each thread gets 1 MB more for each column.
_GROUP = 64  # columns
_DIALECT = """quote='"', escape='"', comment=''"""
# DuckDB would take 1_2 and 012 for twelve; in a table they are codes.
_NO_CODE = "NOT contains({0}, '_') AND NOT ltrim({0}) BETWEEN '00' AND '09~'"
_PLAIN: dict[Form, str] = {
    "": f"CASE WHEN {_NO_CODE} AND NOT contains({{0}}, '.') THEN try_cast({{0}} AS DOUBLE) END",
    ".": f"CASE WHEN {_NO_CODE} THEN try_cast({{0}} AS DOUBLE) END",
    ",": f"CASE WHEN {_NO_CODE} AND NOT contains({{0}}, '.') "
    "THEN try_cast(replace({0}, ',', '.') AS DOUBLE) END",
    "date": r"CASE WHEN regexp_full_match({0}, '[12]\d\d\d-\d\d-\d\d([ T][\d:.]+Z?)?') "
    "THEN epoch(try_cast({0} AS TIMESTAMP)) / 86400 END",
    "time": "NULL::DOUBLE",
}
_KEPT_TYPES = re.compile(
    r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DATE|TIME\w*|INTERVAL"
)


class Database:
    def __init__(self, path: Path):
        import duckdb

        self._path, self._folder = path, Path(tempfile.mkdtemp(prefix="graphnet-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._threads = own_cores() if path.stat().st_size > 2**22 else 1
        settings = {"temp_directory": str(self._folder / "spill"), "threads": str(self._threads)}
        self._connection = duckdb.connect(config={**settings, "autoload_known_extensions": False})
        self.query("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        self.rows = self._width = 0
        self._groups: set[int] = set()

    def sniff(self, lines: str) -> str:
        """The delimiter of these lines, or "" if they have one column."""
        sample = self._folder / "sample.csv"
        sample.write_text(lines, encoding="utf-8", newline="\n")
        options = f"{_DIALECT}, skip=0, header=false, all_varchar=true, ignore_errors=true"
        query = f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, {options})"
        try:
            [delimiter], [width] = self.query(query, str(sample))
        except DataError:
            return ","  # Splitting the file will name the line.
        return str(delimiter) if width > 1 else ""

    def load_parquet(self) -> tuple[list[str], list[Column]]:
        pattern = _pattern(self._path)
        source = "read_parquet(?, hive_partitioning=false)"
        names, types, *_ = (
            each.tolist() for each in self.query(f"DESCRIBE FROM {source}", pattern)
        )
        types = list(map(_stored_type, types))
        casts = ", ".join(f"#{at + 1}::{kind} AS c{at}" for at, kind in enumerate(types))
        self._create(len(names), f"SELECT {casts} FROM {source}", pattern)
        # Parquet has no type for categories or durations, so pandas notes them beside the data.
        query = "SELECT decode(value) FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
        notes = (json.loads(text).get("columns", []) for text in self.query(query, pattern)[0])
        noted = {note.get("field_name"): note for each in notes for note in each}
        columns = []
        for at, (name, kind) in enumerate(zip(names, types, strict=True)):
            note = noted.get(name, {})
            column = StoredColumn(self, at) if kind == "VARCHAR" else self._typed(at, note)
            column.is_categorical = note.get("pandas_type") == "categorical"
            columns.append(column)
        return names, columns

    def load_text(self, file: TextFile, layout: Layout) -> list[Column]:
        copy, ids = self._folder / "table.csv", [f"c{at}" for at in range(layout.width)]

        def load(path: Path, delimiter: str, skipped: int = 0, longest: int = 0) -> None:
            read = (
                f"FROM read_csv(?, delim=?, skip=?, max_line_size=?, columns=?, {_DIALECT}, "
                "compression='none', header=false, auto_detect=false, hive_partitioning=false)"
            )
            sizes, columns = (skipped, max(longest, 2**21)), dict.fromkeys(ids, "VARCHAR")
            self._create(len(ids), read, _pattern(path), delimiter, *sizes, columns)

        with suppress(DataError):  # DuckDB takes only regular files.
            if file.delimiter != " " and file.is_plain and layout.first_line <= 2:
                load(file.path, file.delimiter, skipped=layout.first_line - 1)
            elif file.delimiter != " ":
                load(_copy_text(file, layout.first_line, copy), file.delimiter)
        # If DuckDB failed, `layout.rows` repairs each irregular row, or names it in an error.
        if not self.rows or (file.delimiter == "\t" and self._has_tabs()):
            load(copy, ",", longest=_copy_rows(layout, copy))
        for used in self._folder.glob("*.csv"):
            used.unlink()
        if len(ids) > 1:
            self._drop_other_rows(ids, layout)
        return [StoredColumn(self, at) for at in range(len(ids))]

    def _has_tabs(self) -> bool:
        """Whether a cell holds a tab, a sign that stray quotes have joined several lines."""
        [found] = self.query("SELECT count(*) FROM cells WHERE chr(9) IN concat(*COLUMNS(*))")
        return bool(found[0])

    def query(self, query: str, *parameters: object) -> list[Array]:
        with self._explained():
            return list(self._connection.execute(query, parameters).fetchnumpy().values())

    def table_of(self, at: int) -> str:
        """The table to query for column `at`. Wide tables are slow, so they are split up."""
        start = at - at % _GROUP
        if self._width > _GROUP and start not in self._groups:
            ids = ", ".join(f"c{each}" for each in range(start, min(start + _GROUP, self._width)))
            self.query(f"CREATE TABLE cells{start} AS SELECT {ids} FROM cells")
            self._groups.add(start)
        return f"cells{start}" if self._groups else "cells"

    def chunks(self, at: int, expression: str) -> Iterator[tuple[slice, Array]]:
        for rows in storage.chunks((self.rows,)):
            where = f"rowid >= {rows.start} AND rowid < {rows.stop}"
            yield rows, self.query(f"SELECT {expression} FROM {self.table_of(at)} WHERE {where}")[0]

    def texts_at(self, rows: Array) -> list[Array]:
        where = "rowid IN (SELECT unnest(?::BIGINT[])) ORDER BY rowid"
        query = f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM cells WHERE {where}"
        return self.query(query, rows.tolist())

    @cached_property
    def samples(self) -> list[Array]:
        return self.texts_at(sample_rows(self.rows))

    @cached_property
    def values(self) -> Array:
        """Memory for every column as numbers."""
        return storage.allocate((self._width, self.rows), np.float64)

    @cached_property
    def codes(self) -> Array:
        return storage.allocate((self._width, self.rows), np.int32)

    def _create(self, width: int, source: str, *parameters: object) -> None:
        self.query(f"SET memory_limit = '{_MEMORY_MB + width * self._threads}MB'")
        [[rows]] = self.query(f"CREATE OR REPLACE TABLE cells AS {source}", *parameters)
        self.rows, self._width = int(rows), width

    def _drop_other_rows(self, ids: list[str], layout: Layout) -> None:
        """Drops blank rows, repeated headers, and the totals and notes at the end."""
        filled = "coalesce(" + ", ".join(f"nullif(trim({each}), '')" for each in ids) + ")"
        is_blank = f"coalesce(c0, '') < '!' AND {filled} IS NULL"  # The first test is quick.
        if blank := int(self.query(f"SELECT count(*) FROM cells WHERE {is_blank}")[0][0]):
            layout.warn_of_blank(blank)
            self._create(len(ids), f"FROM cells WHERE NOT ({is_blank})")
        if header := layout.repeatable_header:
            self._drop_headers(ids, header, layout)
        last = self.texts_at(np.arange(max(self.rows - MARGIN, 0), self.rows))
        self.rows -= layout.footer_length(
            [list(map(str.strip, row)) for row in zip(*last, strict=True)]
        )
        self.query(f"DELETE FROM cells WHERE rowid >= {self.rows}")

    def _drop_headers(self, ids: list[str], header: list[str], layout: Layout) -> None:
        at = max(range(len(ids)), key=lambda at: len(header[at]))
        cells = ", ".join(f"trim(coalesce({each}, ''), ' ' || chr(65279))" for each in ids)
        # The first test is quick, and spares nearly all rows the second.
        is_header = f"CASE WHEN contains({ids[at]}, ?) THEN [{cells}] = ? ELSE false END"
        [[count]] = self.query(f"SELECT count(*) FROM cells WHERE {is_header}", header[at], header)
        if count:
            layout.warn_of_headers(int(count))
            self._create(len(ids), f"FROM cells WHERE NOT {is_header}", header[at], header)

    def _typed(self, at: int, note: dict[str, Any]) -> Column:
        [array] = self.query(f"SELECT c{at} FROM {self.table_of(at)}")
        if unit := re.fullmatch(r"timedelta64\[[mun]?s\]", str(note.get("numpy_type"))):
            array = array.astype(unit[0])
        if array.dtype.kind == "f" or (array.dtype.kind in "iu" and np.all(abs(array) < 2**53)):
            self.values[at] = np.ma.filled(array.astype(np.float64), np.nan)
            array = self.values[at]
        return column_of(array)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except (RuntimeError, duckdb.InterruptException) as error:
            raise KeyboardInterrupt from error  # DuckDB swallows what a signal's handler raises.
        except duckdb.Error as error:
            cause = " ".join(str(error).splitlines()[:3])
            raise DataError(f"{self._path} cannot be read: {cause:.300}") from error


class StoredColumn(Column):
    """A column of text in the database."""

    def __init__(self, database: Database, at: int):
        super().__init__(np.empty(0))
        self._database, self._at, self._text = database, at, f"coalesce(c{at}, '')"

    @cached_property
    def cells(self) -> Cells:
        kind, codes = f"values{self._at}", self._database.codes[self._at]
        [values] = self._database.query(
            f"CREATE TYPE {kind} AS ENUM (SELECT {self._text} FROM {self._table} GROUP BY 1 "
            f"ORDER BY min(rowid)); SELECT unnest(enum_range(NULL::{kind}))"
        )
        for rows, chunk in self._database.chunks(self._at, f"enum_code({self._text}::{kind})"):
            codes[rows] = chunk
        return Cells(codes, values.tolist())

    @cached_property
    def sample(self) -> list[Any]:
        return list(self._database.samples[self._at])

    def distinct_count(self) -> int:
        [[count]] = self._database.query(f"SELECT count(DISTINCT {self._text}) FROM {self._table}")
        return int(count)

    @property
    def _table(self) -> str:
        return self._database.table_of(self._at)

    def _plain(self, form: Form) -> Array:
        values, plain = self._database.values[self._at], _PLAIN[form].format(f"c{self._at}")
        sql = f"CASE WHEN {self._text} = '' THEN 'nan' ELSE coalesce({plain}, 'inf') END"
        for rows, chunk in self._database.chunks(self._at, sql):
            values[rows] = chunk
        return np.asarray(values)

    def _cells_at(self, rows: Array) -> Cells:
        texts: list[str] = []
        for span, chunk in self._database.chunks(self._at, self._text) if len(rows) else ():
            start, stop = np.searchsorted(rows, [span.start, span.stop])
            texts += chunk[rows[start:stop] - span.start].tolist()
        return Cells.of(texts)


def _pattern(path: Path) -> str:
    """The path with its glob characters escaped, since DuckDB takes it for a glob."""
    return re.sub(r"[*?[]", r"[\g<0>]", str(path.absolute()))


def _stored_type(kind: str) -> str:
    """The type to hold a Parquet column in. Lists, structs and huge integers become text."""
    if re.fullmatch(r"DECIMAL\(\d+,[1-9]\d*\)", kind):
        return "DOUBLE"
    kind = kind.removesuffix(" WITH TIME ZONE")
    return kind if _KEPT_TYPES.fullmatch(kind) else "VARCHAR"


def _copy_text(file: TextFile, first_line: int, copy: Path) -> Path:
    above = first_line - 1
    with copy.open("w", encoding="utf-8", newline="\n") as out:
        for block in file.blocks():
            *skipped, rest = block.split("\n", above)
            above -= len(skipped)
            out.write(rest)
    return copy


def _copy_rows(layout: Layout, copy: Path) -> int:
    """Writes the layout's rows as regular CSV, and returns a bound on the bytes of a row."""
    with copy.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out, lineterminator="\n")
        return 4 * max((int(writer.writerow(cells)) for _, cells in layout.rows()), default=0)
