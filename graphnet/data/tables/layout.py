"""Finds the table among the records of a file or a sheet: below titles, above totals and notes."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from graphnet.data.tables.cells import NO_NUMBER, is_number, key_of, name_key, text_of
from graphnet.data.tables.dates import date_readings, time_readings
from graphnet.errors import DataError
from graphnet.text import counted

MARGIN = 30  # the most records that titles or notes may take
_HEAD = 100  # records, from which the layout is found
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt)( ?[:(].*)?", re.I)

Record = list[str]
Records = Callable[[], Iterator[tuple[int, list[Any]]]]  # each with its line


@dataclass(frozen=True)
class Layout:
    """Where the table lies among the records, and how to get its rows."""

    path: Path
    records: Records
    warn: Callable[[str], None]
    header: Record | None
    head: list[Record]  # the first rows of data
    width: int
    first_line: int  # of the data

    @property
    def repeatable_header(self) -> Record | None:
        """The header, if a row that equals it cannot be data. Joined files repeat their header."""
        if self.header is None or self.width < 2:
            return None
        has_words = any(len(cell) > 1 and _is_word(cell) for cell in self.header)
        return self.header if has_words or _names_values(self.header, self.head) else None

    def rows(self) -> Iterator[tuple[int, list[Any]]]:
        """Yields each row's line and cells, all of one width.

        In a table of one column, a blank line is an empty cell.
        """
        short, blank, headers, width = [], 0, 0, self.width
        repeated = self.repeatable_header
        for line, cells in self.records():
            if line < self.first_line:
                continue
            if width > 1 and cells.count("") == len(cells):
                blank += len(cells) > 1
                continue
            if repeated and cells[1:width] == repeated[1:] and _is_repeat(cells, repeated):
                headers += 1
                continue
            if len(cells) > width and any(map(text_of, cells[width:])):
                raise DataError(
                    f"{self.path}, line {line}: the number of cells is {len(cells)}, but the table "
                    f"has {width} columns. Put quotes around text that holds the separator."
                )
            if len(cells) != width:
                short += [line] * (1 < len(cells) < width and not str(cells[0]).endswith(":"))
                cells = (cells + [""] * width)[:width]
            yield line, cells
        self.warn_of_blank(blank)
        self.warn_of_headers(headers)
        if short:
            self.warn(
                f"{len(short):,} of its lines end early, first line {short[0]}. Their last cells "
                "are read as empty."
            )

    def warn_of_blank(self, rows: int) -> None:
        if rows:
            self.warn(f"skipped {counted(rows, 'blank row')}.")

    def warn_of_headers(self, rows: int) -> None:
        if rows:
            self.warn(f"skipped {counted(rows, 'repeated header')}.")

    def footer_length(self, last_rows: Sequence[Sequence[object]]) -> int:
        """How many of these rows are totals and notes."""
        tail = [list(map(text_of, cells)) for cells in last_rows]
        fullest, length = max(map(_filled, self.head), default=0), 0
        for count, cells in enumerate(reversed(tail[1:] if self.width > 1 else []), 1):
            above = [*self.head[: max(len(self.head) - count, 1)], *tail[:-count]]
            first = next(filter(None, cells), "")
            is_new = not any(first in other for other in above)
            is_sparse = _filled(cells) <= min(2, fullest / 2) or cells[0].endswith(":")
            if is_new and len(tail) - count > 1 and _TOTAL.fullmatch(first):
                length = count
            elif not (is_sparse or first.casefold() in ("average", "mean")):
                break
            elif is_new and _is_note(cells[0], [other[0] for other in above]):
                length = count
        if length:
            rows = f"{length} rows, from that which holds" if length > 1 else "row, which holds"
            self.warn(f"skipped the last {rows} {next(filter(None, tail[-length]), '')!r:.40}.")
        return length


def find_layout(
    path: Path, records: Records, expected: Collection[str], warn: Callable[[str], None]
) -> Layout:
    """Finds the header and the first row. A row with the `expected` names is always the header."""
    texts = ((line, list(map(text_of, cells))) for line, cells in records())
    head = list(islice(((line, cells) for line, cells in texts if any(cells)), _HEAD))
    if not head:
        raise DataError(f"{path} is empty.")
    rows = [cells for _, cells in head]
    start = _named_row(rows, expected)
    has_header = start is not None
    if start is None:
        start = _first_full_row(rows)
        are_positions = bool(expected) and all(re.fullmatch(r"c\d+", name) for name in expected)
        rest = _without_repeats(rows[start + 1 :], rows[start])
        has_header = not are_positions and _is_header(rows[start], rest or rows[start + 1 :])
        has_header = has_header or _names_values(rows[start], rest)
    if start:
        lines = f"lines {head[0][0]} to" if start > 1 else "line"
        title = next(filter(None, rows[0]))
        warn(f"skipped {lines} {head[start - 1][0]} above the table ({title!r:.40}).")
    (line, first), data = head[start], rows[start + has_header :]
    data = _without_repeats(data, first) if has_header else data
    line = next((at for at, _ in records() if at > line), 2**62) if has_header else line
    width = len(first) if has_header else max(len(first), _usual_width(data))
    return Layout(path, records, warn, first if has_header else None, data, width, line)


def _is_repeat(cells: Sequence[Any], header: Record) -> bool:
    """Whether a row repeats the header, perhaps behind the byte-order mark of a joined file."""
    return [text_of(cells[0]).removeprefix("\ufeff"), *cells[1:]] == header


def _without_repeats(rows: list[Record], header: Record) -> list[Record]:
    return [cells for cells in rows if len(header) < 2 or not _is_repeat(cells, header)]


def _named_row(rows: list[Record], expected: Collection[str]) -> int | None:
    """The first of the longest rows that hold the `expected` names. A title may hold them too."""
    wanted = set(map(name_key, expected))
    top = enumerate(rows[:MARGIN] if wanted else [])
    found = [at for at, cells in top if _filled(cells) >= len(wanted) and _holds(cells, wanted)]
    if any(map(is_number, expected)):  # Those could be data anywhere but at the top.
        found = [at for at in found if at == _first_full_row(rows)]
    return max(found, key=lambda at: (_length(rows[at]), rows[at][0][:2] != "# "), default=None)


def _holds(cells: Record, keys: set[str]) -> bool:
    return keys <= set(map(name_key, cells))


def _first_full_row(rows: list[Record]) -> int:
    """The first row that is no title. Titles have fewer cells than the table, or fill few."""
    width, fullest = _usual_width(rows), max(map(_filled, rows))
    for at, cells in enumerate(rows[:MARGIN]):
        is_titled = bool(cells[0]) and not is_number(cells[0])
        if not (_filled(cells) <= fullest / 2 and (is_titled or len(cells) < width)):
            return at
    return 0


def _is_header(first: Record, rest: list[Record]) -> bool:
    """Whether the first row holds only words, none of which recurs in its column."""
    recurs = any(top and top in below for top, below in _by_column(first, rest))
    return not (recurs or any(map(_is_value, first)))


def _names_values(first: Record, rest: list[Record]) -> bool:
    """Whether words stand above columns of numbers or dates."""
    names = sum(_is_word(top) and _are_values(below) for top, below in _by_column(first, rest))
    return names > sum(map(_is_value, first))


def _by_column(first: Record, rest: list[Record]) -> Iterator[tuple[str, Sequence[str]]]:
    columns = zip(*(cells for cells in rest if len(cells) == len(first)), strict=True)
    return zip(first, columns, strict=False)


def _is_note(cell: str, above: list[str]) -> bool:
    """Whether a first cell is unlike those above it: a word below numbers, or a sentence."""
    words = max(len(other.split()) for other in above)
    is_sentence = len(cell.split()) > max(2, words) or bool(re.match(r"[#*]|\D+:", cell))
    is_usual = any(re.match(r"[#*]|\D+:", other) for other in above)
    return _is_word(cell) and (_are_values(above) or (is_sentence and not is_usual))


def _usual_width(rows: list[Record]) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _filled(cells: Record) -> int:
    return len(cells) - cells.count("")


def _length(cells: Record) -> int:
    return max(at for at, cell in enumerate(cells) if cell)


def _is_value(cell: str) -> bool:
    return is_number(cell) or {*date_readings(cell), *time_readings(cell)} != {None}


def _is_word(cell: str) -> bool:
    return key_of(cell) not in NO_NUMBER and not _is_value(cell)


def _are_values(cells: Sequence[str]) -> bool:
    return not any(map(_is_word, cells)) and any(map(_is_value, cells))
