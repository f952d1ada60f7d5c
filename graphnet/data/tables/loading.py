"""Loads each kind of table into DuckDB, as the table `cells` with the columns c0, c1 and so on.

Users' names never enter a query. DuckDB moves to disk what does not fit its share of memory.
"""

import re
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphnet.data.tables.layout import Layout, find_layout
from graphnet.data.tables.text import DIALECT, SPREADSHEETS, copy_of_sheet, copy_of_text
from graphnet.errors import DataError
from graphnet.system import own_cores

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY_MB = 1000  # for DuckDB; beside that, each thread needs 1 MB for each column
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


class Loaded(NamedTuple):
    header: list[str] | None
    layout: Layout | None = None  # of a file that has lines


class _ArrowStream:
    """Hides the frame's type, on which DuckDB would ask for pyarrow."""

    def __init__(self, frame: Any):
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


def connect(source: Any, folder: Path) -> "DuckDBPyConnection":
    import duckdb

    threads = 1 if _is_small(source) else own_cores()  # Small queries are over before a hand-over.
    settings = {"temp_directory": str(folder / "spill"), "threads": str(threads)}
    database = duckdb.connect(config={**settings, "autoload_known_extensions": False})
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return database


def _is_small(source: Any) -> bool:
    if isinstance(source, Path):
        return source.stat().st_size < 2**22
    return bool(getattr(source, "shape", [0])[0] < 2**16)


def load(
    database: "DuckDBPyConnection", source: Any, folder: Path, expected: Collection[str]
) -> Loaded:
    if not isinstance(source, Path):
        return _load_frame(database, source)
    with source.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        pattern = re.sub(r"[*?[]", r"[\g<0>]", str(source.absolute()))
        return Loaded(_create(database, database.read_parquet(pattern, hive_partitioning=False)))
    if source.suffix.lower() in SPREADSHEETS:
        layout = find_layout(copy_of_sheet(source, folder, expected), expected)
    else:
        layout = find_layout(copy_of_text(source, folder, database), expected)
    _load_text(database, layout)
    return Loaded(layout.header, layout)


def _load_frame(database: "DuckDBPyConnection", frame: Any) -> Loaded:
    if isinstance(frame, np.ndarray):
        names = frame.dtype.names
        columns = [frame[name] for name in names] if names else list(frame.T)
        _create(database, _registered(database, _by_position(columns)))
        return Loaded(list(names) if names else None)
    if isinstance(frame, Mapping):
        _create(database, _registered(database, _by_position(list(frame.values()))))
        return Loaded(list(map(str, frame)))
    is_pandas = hasattr(frame, "iloc")
    if not (is_pandas or hasattr(frame, "__arrow_c_stream__")):
        raise DataError(f"a {type(frame).__name__} cannot be read. Collect it into a data frame.")
    _create(database, _registered(database, frame if is_pandas else _ArrowStream(frame)))
    return Loaded(list(map(str, getattr(frame, "column_names", frame.columns))))


def _by_position(columns: list[Any]) -> dict[str, Any]:
    arrays = [np.asarray(column) for column in columns]
    if len(shapes := {array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        hint = " For one row, put each value in a list." * (() in shapes)
        raise DataError(
            f"a table's columns must be lists of one length, not of shapes {sorted(shapes)}.{hint}"
        )
    texts = (array.astype(str) if array.dtype.kind in "US" else array for array in arrays)
    return {f"c{at}": array for at, array in enumerate(texts)}


def _registered(database: "DuckDBPyConnection", frame: object) -> Any:
    database.register("frame", frame)
    return database.table("frame")


def _create(database: "DuckDBPyConnection", relation: Any) -> list[str]:
    ids = ", ".join(f"#{at + 1} AS c{at}" for at in range(len(relation.columns)))
    _limit_memory(database, len(relation.columns))
    relation.project(ids).create("cells")
    return list(relation.columns)


def _limit_memory(database: "DuckDBPyConnection", columns: int) -> None:
    [(threads,)] = database.execute("SELECT current_setting('threads')").fetchall()
    database.execute(f"SET memory_limit = '{MEMORY_MB + columns * threads}MB'")


def _load_text(database: "DuckDBPyConnection", layout: Layout) -> None:
    import duckdb

    file, ids = layout.file, [f"c{at}" for at in range(layout.width)]
    skipped = _records_above(layout)
    _limit_memory(database, layout.width)
    try:
        database.execute(
            "CREATE TABLE cells AS FROM read_csv(?, delim=?, skip=?, columns=?, header=false, "
            f"auto_detect=false, {DIALECT})",
            [str(file.copy), file.delimiter, skipped, dict.fromkeys(ids, "VARCHAR")],
        )
    except duckdb.InvalidInputException as error:
        layout.refuse_ragged_lines()
        cause = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ")
        raise DataError(
            f"{file.path} is not valid CSV ({cause}). Is a quote open? Quotes stand around a "
            'whole cell, and one within it is written "".'
        ) from error
    if len(ids) > 1:
        _leave_out_other_rows(database, ids, file.path)


def _records_above(layout: Layout) -> int:
    starts = (line for line, _ in layout.file.records())
    return next((at for at, line in enumerate(starts) if line >= layout.first_line), 2**20)


def _leave_out_other_rows(database: "DuckDBPyConnection", ids: list[str], path: Path) -> None:
    """Rows of bare separators, and a last row of totals."""
    first_filled = "coalesce(" + ", ".join(f"nullif(trim({each}), '')" for each in ids) + ")"
    is_blank = f"coalesce(c0, '') < '!' AND {first_filled} IS NULL"  # The first test is quick.
    [(blank, rows)] = database.execute(
        f"SELECT count(*), (SELECT count(*) FROM cells) FROM cells WHERE {is_blank}"
    ).fetchall()
    ends = f"SELECT rowid, {first_filled} AS first FROM cells WHERE rowid >= {rows - blank - 1}"
    [(last, word)] = database.execute(
        f"SELECT max(rowid), arg_max(first, rowid) FROM ({ends}) WHERE first IS NOT NULL"
    ).fetchall()
    has_total = False
    if word and _TOTAL.fullmatch(word):
        query = f"SELECT count(*) FROM cells WHERE {first_filled} = ?"
        has_total = database.execute(query, [word]).fetchall() == [(1,)]
    if blank:
        warnings.warn(f"{path}: skipped {blank:,} blank row{'s' * (blank > 1)}.", stacklevel=1)
    if has_total:
        warnings.warn(f"{path}: skipped the last row, which holds {word!r}.", stacklevel=1)
    if blank or has_total:
        kept = f"{first_filled} IS NOT NULL AND rowid != {last if has_total else -1}"
        database.execute(f"CREATE OR REPLACE TABLE cells AS FROM cells WHERE {kept}")
