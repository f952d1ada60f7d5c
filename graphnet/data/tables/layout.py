"""Finds where the table in a file begins, and whether its first row holds names or data."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from graphnet.data.tables.cells import NO_NUMBER, is_number, key_of, name_key
from graphnet.data.tables.dates import looks_like_date
from graphnet.data.tables.text import Delimited
from graphnet.errors import DataError

_HEAD = 100  # records
_LONGEST_TITLE = 30

Record = list[str]


@dataclass(frozen=True)
class Layout:
    file: Delimited
    header: Record | None
    width: int
    first_line: int  # of the data

    def data_records(self) -> Iterator[tuple[int, Record]]:
        """As DuckDB reads them. In a single column, a blank line is an empty cell."""
        for line, cells in self.file.records():
            if line >= self.first_line and (cells or self.width == 1):
                yield line, cells or [""]

    def refuse_ragged_lines(self) -> None:
        for line, cells in self.data_records():
            if len(cells) < self.width or any(cells[self.width :]):
                raise DataError(
                    f"{self.file.path}, line {line}: the number of cells is {len(cells)}, but the "
                    f"table has {self.width} columns. Remove any notes below the table, and put "
                    f"quotes around text that holds {self.file.delimiter!r}."
                )


def find_layout(file: Delimited, expected: Collection[str]) -> Layout:
    """A row that holds the `expected` names is the header, whatever it looks like."""
    head = list(islice(((n, cells) for n, cells in file.records() if any(cells)), _HEAD))
    if not head:
        raise DataError(f"{file.path} is empty.")
    records = [cells for _, cells in head]
    start = _named_row(records[:_LONGEST_TITLE], expected)
    has_header = start is not None
    if start is None:
        start = _first_full_row(records)
        are_positions = bool(expected) and all(re.fullmatch(r"c\d+", name) for name in expected)
        has_header = _is_header(records[start], records[start + 1 :], are_positions)
    if start:
        lines = f"lines {head[0][0]} to" if start > 1 else "line"
        title = next(filter(None, records[0]))
        warnings.warn(
            f"{file.path}: skipped {lines} {head[start - 1][0]} above the table ({title!r:.40}).",
            stacklevel=1,
        )
    line, first = head[start]
    line += has_header * (1 + sum(cell.count("\n") for cell in first))
    return Layout(file, first if has_header else None, len(first), line)


def _named_row(records: list[Record], expected: Collection[str]) -> int | None:
    """Of the rows that hold those names, the fullest: "price" may stand in a title too."""
    wanted = set(map(name_key, expected))
    found = [
        at for at, cells in enumerate(records) if wanted and wanted <= set(map(name_key, cells))
    ]
    if any(map(is_number, expected)):  # Those could be data anywhere but at the top.
        found = [at for at in found if at == _first_full_row(records)]
    return max(found, key=lambda at: sum(map(bool, records[at])), default=None)


def _first_full_row(records: list[Record]) -> int:
    """Titles and notes have fewer cells than the rows below them, or fill few."""
    [(width, _)] = Counter(map(len, reversed(records))).most_common(1)
    fullest = max(sum(map(bool, cells)) for cells in records)
    for at, cells in enumerate(records[:_LONGEST_TITLE]):
        is_sparse = sum(map(bool, cells)) <= fullest / 2
        is_note = bool(cells[0]) and not is_number(cells[0])
        if not (is_sparse and (is_note or len(cells) < width)):
            return at
    return 0


def _is_header(first: Record, rest: list[Record], are_positions: bool) -> bool:
    columns = zip(*(cells for cells in rest if len(cells) == len(first)), strict=True)
    pairs = list(zip(first, columns, strict=False))
    names = sum(_is_word(top) and _holds_only_values(below) for top, below in pairs)
    if names > sum(map(_is_value, first)):
        return True
    recurs = any(top and top in below for top, below in pairs)
    return not (are_positions or recurs or any(map(_is_value, first)))


def _is_value(cell: str) -> bool:
    return is_number(cell) or looks_like_date(cell)


def _is_word(cell: str) -> bool:
    return key_of(cell) not in NO_NUMBER and not _is_value(cell)


def _holds_only_values(cells: tuple[str, ...]) -> bool:
    return any(map(_is_value, cells)) and not any(map(_is_word, cells))
