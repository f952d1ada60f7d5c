"""A table's columns by name, read as text, words, numbers or dates. No cell is retyped."""

import shutil
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import Array, Place
from graphnet.data.tables import cells, loading
from graphnet.data.tables.dates import ORDERS, Order, days_sql
from graphnet.errors import DataError, suggest
from graphnet.ir import Dims
from graphnet.spec import DataSpec

_SAMPLE = 1000  # rows
_AS_NUMBER = {  # To DuckDB 1_2 is twelve; in a table it is an id.
    ".": "CASE WHEN NOT contains({0}, '_') THEN try_cast({0} AS DOUBLE) END",
    ",": "try_cast(translate({0}, ',._', '.??') AS DOUBLE)",
}


class Words(NamedTuple):
    """A column with few distinct cells: row i holds spellings[codes[i]]."""

    codes: Array
    spellings: list[str]


def is_frame(x: object) -> bool:
    return hasattr(x, "columns")


class Table:
    """With no header, the columns are c1 to cN."""

    def __init__(
        self, source: object, expected: Collection[str] = (), options: DataSpec | None = None
    ):
        """`source` is a path, a data frame, a dict of columns or an array."""
        self.title = str(source) if isinstance(source, Path) else "the table"
        self._options = options or DataSpec()
        self.missing = cells.MISSING | set(map(cells.key_of, self._options.missing))
        self.no_number = self.missing | cells.NO_NUMBER
        folder = Path(tempfile.mkdtemp(prefix="graphnet-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._database = loading.connect(source, folder)
        with self._explained():
            header, self._layout = loading.load(self._database, source, folder, expected)
        self._types = list(map(str, self._database.table("cells").types))
        self.rows = int(self._query("SELECT count(*) FROM cells")[0][0])
        self.has_header = header is not None
        self.rename(header or [""] * len(self._types))
        self._numbers: dict[int, Array] = {}
        self._words: dict[int, Words] = {}

    def rename(self, names: Sequence[str]) -> None:
        """Below a header, a column with neither name nor values is a stray separator."""
        named = [
            (cells.tidy(name) or f"c{at + 1}", at)
            for at, name in enumerate(names)
            if name.strip() or not self.has_header or self._variety(at)[1]
        ]
        self._positions = dict(named)
        self.names = tuple(self._positions)
        if repeated := [name for name, times in Counter(n for n, _ in named).items() if times > 1]:
            raise DataError(f"{self.title} has several columns named {repeated[0]!r}. Rename one.")
        self._by_key = defaultdict(list)
        for name in self.names:
            self._by_key[cells.name_key(name)].append(name)

    def find(self, name: str) -> str | None:
        """The table's own spelling of a name."""
        alike = [name] if name in self._positions else self._by_key.get(cells.name_key(name), [])
        return alike[0] if len(alike) == 1 else None

    def require(self, names: Collection[str], why: str = "") -> list[str]:
        """The table's own spelling of each name. `why` says so if no other column would do."""
        found = {name: self.find(name) for name in names}
        if missing := [name for name, own in found.items() if own is None]:
            listed = ", ".join(map(repr, missing[:5])) + (", ..." if len(missing) > 5 else "")
            others = set(self.names) - set(found.values())
            hint = suggest(missing[0], others or self.names)
            if why and not get_close_matches(missing[0], others):
                hint = why
            if not self.has_header:
                hint = f"It has no header, so its columns are {self.names[0]} to {self.names[-1]}."
            raise DataError(f"{self.title} has no column {listed}. {hint}")
        return list(map(str, found.values()))

    def text(self, name: str) -> Array:
        """The cells as they were written."""
        return self._query(f"SELECT coalesce({self._text(self._at(name))}, '') FROM cells")[0]

    def sample(self, rows: Array | None = None) -> dict[str, list[str]]:
        """Each column's cells in some of these rows, evenly spread."""
        rows = np.arange(self.rows) if rows is None else rows
        chosen = rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE)).astype(int)]
        texts = ", ".join(f"coalesce({self._text(at)}, '')" for at in self._positions.values())
        query = f"SELECT {texts} FROM cells WHERE rowid IN (SELECT unnest(?::BIGINT[]))"
        columns = self._query(query + " ORDER BY rowid", chosen.tolist())
        return {name: column.tolist() for name, column in zip(self.names, columns, strict=True)}

    def sampled(self, name: str) -> list[str]:
        """A column's cells in some of all the rows."""
        return self._sample[self.require([name])[0]]

    def distinct_share(self, name: str) -> float:
        distinct, filled = self._variety(self._at(name))
        return distinct / max(filled, 1)

    def holds_booleans(self, name: str) -> bool:
        """Whether the source itself says so."""
        return self._types[self._at(name)] == "BOOLEAN"

    def words(self, name: str) -> Words:
        if (at := self._at(name)) not in self._words:
            text, codes = f"coalesce({self._text(at)}, '')", self._codes[at]
            distinct = f"SELECT {text} FROM cells GROUP BY 1 ORDER BY min(rowid)"
            [spellings] = self._query(
                f"CREATE TYPE words{at} AS ENUM ({distinct}); "
                f"SELECT unnest(enum_range(NULL::words{at}))"
            )
            for rows, where in self._chunks():
                query = f"SELECT enum_code({text}::words{at}) FROM cells {where}"
                [codes[rows]] = self._query(query)
            self._words[at] = Words(codes, spellings.tolist())
        return self._words[at]

    def numbers(self, name: str, unit: str = "") -> Array:
        """NaN where the value is missing. A cell may end in `unit`."""
        if (at := self._at(name)) not in self._numbers:
            sql, decimal = f"try_cast(c{at} AS DOUBLE)", "."
            if not self._types[at].endswith(("DOUBLE", "INT", "INTEGER", "BOOLEAN")):
                decimal = self._decimal_mark(name, unit)
                sql = _AS_NUMBER[decimal].format(self._text(at))

            def parse(cell: str) -> float | None:
                return cells.number_of(cells.without_unit(cell, unit), decimal)

            self._read(name, sql, f"a number of {unit}" if unit else "a number", parse)
        return self._numbers[at]

    def days(self, name: str, order: Order | None) -> Array:
        """Since 1970. `order` is for dates that could be read in two ways."""
        if (at := self._at(name)) not in self._numbers:
            order = self.date_order(name, order) or "dmy"
            self._read(name, days_sql(self._text(at), order), "a date", lambda cell: None)
        return self._numbers[at]

    def date_order(self, name: str, usual: Order | None = None) -> Order | None:
        """Whether day or month comes first; None where that makes no difference."""
        text = self._text(self._at(name))
        days = ", ".join(f"{days_sql('cell', order)} AS {order}" for order in ORDERS)
        dmy, mdy, differ, example = self._query(
            "SELECT count(dmy), count(mdy), count(*) FILTER (dmy != mdy), "
            f"coalesce(min(cell) FILTER (dmy != mdy), '') FROM (SELECT cell, {days} FROM (SELECT "
            f"DISTINCT {text} AS cell FROM cells WHERE regexp_matches({text}, '^\\s*\\d\\d?[-/]')))"
        )
        if dmy[0] != mdy[0]:
            return "dmy" if dmy[0] > mdy[0] else "mdy"
        if differ[0] and not (usual := usual or self._options.date_order):
            self.refuse(name, example[0], "may have the day or the month first", _DATE_ADVICE)
        return usual

    def refuse(self, name: str, cell: str, problem: str, advice: str) -> NoReturn:
        """Names the first place that holds `cell`."""
        query = f"SELECT min(rowid) FROM cells WHERE coalesce({self._text(self._at(name))}, '') = ?"
        row = int(self._query(query, cell)[0][0])
        raise DataError(f"{self.place_in([name])((row,))}: {cell!r:.60} {problem}. {advice}")

    def place_in(self, names: Sequence[str], dims: Dims = ()) -> Place:
        """For an array [rows, *dims] that was made of these columns."""

        def place(index: Dims) -> str:
            where = f"row {index[0]}"
            if self._layout:
                records = self._layout.data_records()
                lines = (line for line, record in records if any(record) or len(record) == 1)
                where = f"line {next(islice(lines, index[0], None), '?')}"
            column = int(np.ravel_multi_index(index[1:], dims)) if dims else 0
            return f"{self.title}, {where}, column {names[column]!r}"

        return place

    @cached_property
    def _codes(self) -> Array:
        return storage.allocate((len(self._types), self.rows), np.int32)

    @cached_property
    def _values(self) -> Array:
        return storage.allocate((len(self._types), self.rows), np.float64)

    @cached_property
    def _sample(self) -> dict[str, list[str]]:
        return self.sample()

    @cached_property
    def _proven_marks(self) -> set[str]:
        return cells.decimal_marks({cell for column in self._sample.values() for cell in column})

    def _decimal_mark(self, name: str, unit: str) -> str:
        """The one that the column proves; else the spec's; else the one that the others prove."""
        sample = {cells.without_unit(cell, unit): cell for cell in self.sampled(name)}
        if len(marks := cells.decimal_marks(sample)) == 1:
            return marks.pop()
        doubtful = sorted(cell for cell in sample if "," in cell and cells.is_number(cell))
        if self._options.decimal or not (doubtful or any("." in cell for cell in sample)):
            return self._options.decimal or "."
        if len(self._proven_marks) == 1:
            return min(self._proven_marks)
        if doubtful:
            cell = sample[doubtful[0]]
            self.refuse(name, cell, "may hold a decimal comma or not", _DECIMAL_ADVICE)
        return "."

    def _read(self, name: str, sql: str, kind: str, parse: Callable[[str], float | None]) -> None:
        """DuckDB reads the plain cells, and `parse` the others."""

        @cache
        def value_of(cell: str) -> float:
            value = np.nan if cells.key_of(cell) in self.no_number else parse(cell)
            if value is None:
                self.refuse(name, cell, f"is not {kind}", _CELL_ADVICE)
            return value

        at = self._at(name)
        marks = [cells.number_of(mark, ".") for mark in self._options.missing]
        for rows, where in self._chunks():
            values = self._values[at, rows]
            [values[:]] = self._query(f"SELECT coalesce({sql}, 'nan') FROM cells {where}")
            if len(others := np.flatnonzero(~np.isfinite(values))):
                [texts] = self._query(f"SELECT coalesce({self._text(at)}, '') FROM cells {where}")
                values[others] = list(map(value_of, texts[others]))
                value_of.cache_clear()
            for mark in marks:
                values[values == mark] = np.nan
        self._numbers[at] = self._values[at]

    def _at(self, name: str) -> int:
        return self._positions[self.require([name])[0]]

    def _text(self, at: int) -> str:
        return f"CAST(c{at} AS VARCHAR)"

    def _variety(self, at: int) -> tuple[int, int]:
        """The numbers of distinct cells and of filled ones."""
        cell = f"nullif(trim({self._text(at)}), '')"
        distinct, filled = self._query(f"SELECT count(DISTINCT {cell}), count({cell}) FROM cells")
        return int(distinct[0]), int(filled[0])

    def _chunks(self) -> Iterator[tuple[slice, str]]:
        for rows in storage.chunks((self.rows,)):
            yield rows, f"WHERE rowid >= {rows.start} AND rowid < {rows.stop}"

    def _query(self, query: str, *parameters: object) -> list[Array]:
        with self._explained():
            result = self._database.execute(query, parameters).fetchnumpy()
        return [np.asarray(column) for column in result.values()]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            cause = " ".join(str(error).splitlines()[:3])
            raise DataError(f"{self.title} cannot be read: {cause:.300}") from error


_CELL_ADVICE = (
    "Correct the cell, list it in data.missing, or set the column's type in data.columns."
)
_DATE_ADVICE = 'Write dates as 2024-01-31, or set data.date_order to "dmy" or "mdy".'
_DECIMAL_ADVICE = (
    'Set data.decimal to "," or ".", or write the numbers with points and no grouping.'
)
