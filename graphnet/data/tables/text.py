"""Turns a text file or a spreadsheet into a UTF-8 copy, which DuckDB can parse."""

import csv
import gzip
import io
import math
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from graphnet.data.tables.cells import name_key
from graphnet.errors import DataError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

DIALECT = """quote='"', escape='"', comment=''"""
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")

_UNICODE = ["utf_8", "utf_16"]
_WINDOWS = ["cp1252", "cp1251", "cp1250", "cp932", "gbk", "cp949"]
_BLOCK = 2**20
_SAMPLED_LINES = 200


@dataclass(frozen=True)
class Delimited:
    path: Path  # the user's file, for messages
    copy: Path  # line for line the same
    delimiter: str

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each record with its line, which DuckDB does not tell. Too slow for a whole file."""
        with self.copy.open(encoding="utf-8", newline="\n") as file:
            reader, line = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True), 1
            try:
                for cells in reader:
                    yield line, [cell.strip() for cell in cells]
                    line = reader.line_num + 1
            except csv.Error as error:
                raise DataError(f"{self.path}, line {line}: {error}. Is a quote open?") from error


def copy_of_text(path: Path, folder: Path, database: "DuckDBPyConnection") -> Delimited:
    copy = folder / "table.csv"
    try:
        _transcode(path, copy)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} is damaged: {error}.") from error
    except UnicodeError as error:
        raise DataError(f"{path} mixes text encodings: {error}. Save it as UTF-8.") from error
    with copy.open(encoding="utf-8") as file:
        lines = list(islice(filter(str.strip, file), _SAMPLED_LINES))
    if not lines:
        raise DataError(f"{path} is empty.")
    if delimiter := _delimiter(lines, folder, database):
        return Delimited(path, copy, delimiter)
    spaced = Delimited(path, copy, " ")  # DuckDB does not split on runs of spaces.
    if not _is_regular(cells for _, cells in islice(spaced.records(), _SAMPLED_LINES)):
        return Delimited(path, copy, ",")
    return _written(path, folder, (list(filter(None, cells)) for _, cells in spaced.records()))


def copy_of_sheet(path: Path, folder: Path, expected: Collection[str]) -> Delimited:
    """Of the largest sheet that holds the `expected` names."""
    from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        read = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = [sheet for sheet in map(read, book.sheet_names) if sheet.end]
    except CalamineError as error:
        raise DataError(f"{path} cannot be read as a spreadsheet: {error}.") from error
    if not sheets:
        raise DataError(f"{path} is empty.")

    def merit(sheet: CalamineSheet) -> tuple[bool, int]:
        top = {name_key(str(cell)) for row in sheet.to_python(nrows=30) for cell in row}
        return top >= set(map(name_key, expected)), sheet.height * sheet.width

    sheet = max(sheets, key=merit)
    if len(sheets) > 1:
        warnings.warn(f"{path} has several sheets. Only {sheet.name!r} is read.", stacklevel=1)
    above: list[list[str]] = [[]] * (sheet.start or (0, 0))[0]  # so that lines are rows
    rows = (list(map(_as_shown, row)) for row in sheet.to_python())
    return _written(path, folder, chain(above, rows))


def _as_shown(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _written(path: Path, folder: Path, rows: Iterable[Iterable[str]]) -> Delimited:
    copy = folder / "rows.csv"
    with copy.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return Delimited(path, copy, ",")


def _open(path: Path) -> BinaryIO:
    with path.open("rb") as file:  # Browsers unzip a download and keep its name.
        is_zipped = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if is_zipped else path.open("rb")


def _transcode(path: Path, copy: Path) -> None:
    encoding = _encoding(path)
    with (
        io.TextIOWrapper(_open(path), encoding) as text,
        copy.open("w", encoding="utf-8", newline="\n") as file,
    ):
        while block := text.read(_BLOCK) + text.readline():
            lines = block.removesuffix("\n") + "\n"
            if " \n" in lines:  # A line of spaces is a blank line.
                lines = re.sub(r"\n +(?=\n)", "\n", "\n" + lines)[1:]
            file.write(lines)


def _encoding(path: Path) -> str:
    from charset_normalizer import from_bytes

    with _open(path) as file:  # Only the first block that is not ASCII can tell.
        blocks = iter(partial(file.read, _BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        if b"\0" not in sample:
            cells = re.split(rb"[\r\n,;\t]", sample + file.readline())
            sample = b" ".join(dict.fromkeys(cell for cell in cells if not cell.isascii()))
    if not sample:
        return "utf_8"
    allowed = _UNICODE if b"\0" in sample else [_UNICODE[0], *_WINDOWS]
    found = from_bytes(sample, cp_isolation=allowed, threshold=math.inf)
    readings = {name: each for each in found for name in each.could_be_from_charset}
    # A table has too few words for the library's own ranking, which takes UTF-8 for Korean.
    best = min(
        (name for name in allowed if name in readings),
        key=lambda name: 0 if name == "utf_8" else readings[name].chaos,
        default=None,
    )
    if best is None or str(readings[best]).count("\0") > len(sample) / 100:
        raise DataError(
            f"{path} is not UTF-8 text. Data is a table (CSV, Parquet, xlsx), a .npy or .npz "
            "file, or a folder of images or IDX files."
        )
    if best in _WINDOWS:
        name = best.replace("cp", "Windows-")
        message = f"{path} is read as {name}. If its text looks wrong, save it as UTF-8."
        warnings.warn(message, stacklevel=1)
    return "utf_8_sig" if best == "utf_8" else best


def _delimiter(lines: list[str], folder: Path, database: "DuckDBPyConnection") -> str | None:
    """None if the lines hold no separator, unless that is a space."""
    import duckdb

    body = lines[min(len(lines) // 2, 20) :]  # below any title
    bare = re.sub(r'"[^"]*"', "", "".join(lines)).splitlines()[-len(body) // 2 :]
    for sure in "\t;":  # In every line, these outrank commas, which are then decimal marks.
        if all(sure in line for line in [lines[0], *bare]):
            return sure
    sample = folder / "sample.csv"
    sample.write_text("".join(body), encoding="utf-8", newline="\n")
    query = (
        f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, {DIALECT}, skip=0, ignore_errors=true)"
    )
    try:
        [(delimiter, width)] = database.execute(query, [str(sample)]).fetchall()
    except duckdb.Error:
        return ","  # Parsing will name the line.
    return str(delimiter) if width > 1 else None


def _is_regular(records: Iterable[list[str]]) -> bool:
    """Whether nearly all records have the same number of words, and more than one."""
    widths = Counter(sum(map(bool, cells)) for cells in records if any(cells))
    [(width, count)] = widths.most_common(1)
    return width > 1 and count >= 0.9 * widths.total()
