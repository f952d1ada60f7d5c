"""Loads each kind of table into DuckDB, as the table `cells` with the columns c0, c1 and so on.

Users' names never enter a query. DuckDB moves to disk what does not fit its share of memory.
"""

import re
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphnet.backends.llvm.cores import own_cores
from graphnet.data.tables.layout import Layout, find_layout
from graphnet.data.tables.text import DIALECT, SPREADSHEETS, copy_of_sheet, copy_of_text
from graphnet.errors import DataError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY_LIMIT = "1GB"
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


class Loaded(NamedTuple):
    header: list[str] | None
    layout: Layout | None = None  # of a file that has lines


class _ArrowStream:
    """Hides the frame's type, on which DuckDB would ask for pyarrow."""

    def __init__(self, frame: Any):
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


def connect(folder: Path) -> "DuckDBPyConnection":
    import duckdb

    settings = {"temp_directory": str(folder / "spill"), "memory_limit": MEMORY_LIMIT}
    settings["threads"] = str(own_cores())
    database = duckdb.connect(config={**settings, "autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return database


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
        layout = find_layout(copy_of_sheet(source, folder), expected)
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
    _create(database, _registered(database, frame if is_pandas else _ArrowStream(frame)))
    return Loaded(list(map(str, getattr(frame, "column_names", frame.columns))))


def _by_position(columns: list[Any]) -> dict[str, Any]:
    arrays = [np.asarray(column) for column in columns]
    if len(shapes := {array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        raise DataError(f"a table's columns must be lists of one length, not {sorted(shapes)}.")
    texts = (array.astype(str) if array.dtype.kind in "US" else array for array in arrays)
    return {f"c{at}": array for at, array in enumerate(texts)}


def _registered(database: "DuckDBPyConnection", frame: object) -> Any:
    database.register("frame", frame)
    return database.table("frame")


def _create(database: "DuckDBPyConnection", relation: Any) -> list[str]:
    ids = ", ".join(f"#{at + 1} AS c{at}" for at in range(len(relation.columns)))
    relation.project(ids).create("cells")
    return list(relation.columns)


def _load_text(database: "DuckDBPyConnection", layout: Layout) -> None:
    import duckdb

    file, ids = layout.file, [f"c{at}" for at in range(layout.width)]
    skipped = _records_above(layout)
    try:
        database.execute(
            "CREATE TABLE cells AS FROM read_csv(?, delim=?, skip=?, columns=?, header=false, "
            f"auto_detect=false, {DIALECT})",
            [str(file.copy), file.delimiter, skipped, dict.fromkeys(ids, "VARCHAR")],
        )
    except duckdb.InvalidInputException:
        layout.refuse_ragged_lines()
        raise
    if len(ids) > 1:
        _leave_out_other_rows(database, ids, file.path)


def _records_above(layout: Layout) -> int:
    starts = (line for line, _ in layout.file.records())
    return next((at for at, line in enumerate(starts) if line >= layout.first_line), 2**20)


def _leave_out_other_rows(database: "DuckDBPyConnection", ids: list[str], path: Path) -> None:
    """Rows of bare separators, and a last row of totals."""
    first_filled = "coalesce(" + ", ".join(f"nullif(trim({each}), '')" for each in ids) + ")"
    [(blank, last, word)] = database.execute(
        "SELECT count(*) - count(first), max(rowid) FILTER (first IS NOT NULL), "
        f"arg_max(first, rowid) FROM (SELECT rowid, {first_filled} AS first FROM cells)"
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
