"""Decodes a text file, finds its delimiter, and splits it into records."""

import csv
import gzip
import io
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

from graphnet.data.tables.cells import is_number
from graphnet.errors import DataError

_CODE_PAGES = ["cp1252", "cp1251", "cp1250", "cp932", "gbk", "cp949", "utf_16"]
_BLOCK = 2**20
_SAMPLED_LINES = 200


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    warn: Callable[[str], None]
    delimiter: str = ","  # A space stands for any run of spaces and tabs.

    @property
    def is_plain(self) -> bool:
        """Whether it is UTF-8 as it lies on disk."""
        return self.encoding == "utf-8" and not _is_zipped(self.path)

    def blocks(self) -> Iterator[str]:
        """Yields the decoded text in blocks of whole lines, each ending in a line feed."""
        line, is_sound = 1, True
        with io.TextIOWrapper(_open(self.path), self.encoding, errors="replace") as text:
            while block := _unzipped(self.path, lambda: text.read(_BLOCK) + text.readline()):
                if is_sound and (at := block.find("\ufffd")) >= 0:
                    is_sound, first = False, line + block.count("\n", 0, at)
                    self.warn(
                        f"line {first} is the first with bytes that are not {self.encoding}, and "
                        "are read as \ufffd. If the file has another encoding, set data.encoding."
                    )
                block = block.removeprefix("\ufeff") if line == 1 else block
                line += block.count("\n")
                yield block if block.endswith("\n") else block + "\n"

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Yields each record's first line number, and its stripped cells."""
        lines: list[str] = []  # of the record being read

        def read() -> Iterator[str]:
            for block in self.blocks():
                for text in io.StringIO(block):
                    lines.append(text)
                    yield text.replace("\t", " ").strip() + "\n" if self.delimiter == " " else text

        csv.field_size_limit(2**31 - 1)
        split, line = partial(csv.reader, delimiter=self.delimiter, skipinitialspace=True), 1
        for cells in split(read()):
            try:  # One stray quote would swallow lines up to the next, so these are checked.
                records = list(split(lines, strict=True)) if len(lines) > 1 else [cells]
            except csv.Error as error:
                if self.delimiter != "\t":  # Between tabs, quotes are often plain characters.
                    raise DataError(
                        f"{self.path}, line {line}: a quote is left open. Quotes stand around a "
                        'whole cell, and one within it is written "".'
                    ) from error
                records = [text.split("\t") for text in lines]
            if self.delimiter == "\t" and len(lines) > 1 < len(cells):
                plain = [text.split("\t") for text in lines]  # Each may be a whole record.
                records = plain if all(len(each) == len(cells) for each in plain) else records
            for at, record in enumerate(records):
                yield line + at, [cell.strip() for cell in record]
            line += len(lines)
            lines.clear()


def open_text(
    path: Path, encoding: str | None, sniff: Callable[[str], str], warn: Callable[[str], None]
) -> TextFile:
    """Finds a file's encoding and delimiter. `sniff` gives that of some lines, or "" for none."""
    file = TextFile(path, encoding or _unzipped(path, lambda: _encoding(path)), warn)
    remarks: list[str] = []  # They wait until the file has turned out to be text.
    blocks = replace(file, warn=remarks.append).blocks()
    every = (line for block in blocks for line in io.StringIO(block))
    lines = list(islice(filter(str.strip, every), _SAMPLED_LINES))
    if not lines:
        raise DataError(f"{path} is empty.")
    if len(re.findall("[\0-\b\16-\31]", head := "".join(lines))) > len(head) / 100:
        raise DataError(
            f"{path} is not UTF-8 text, or needs data.encoding. Data is a table (CSV, Parquet, "
            "xlsx), a .npy or .npz file, or a folder of images or IDX files."
        )
    for remark in remarks:
        warn(remark)
    if not encoding and not file.encoding.startswith("utf"):
        name = file.encoding.replace("cp", "Windows-")
        warn(f"it is read as {name}. If its text looks wrong, set data.encoding.")
    body = lines[min(len(lines) // 2, 20) : len(lines) - min(len(lines) // 4, 10)]  # no titles
    bare = re.sub(r'"[^"]*"', "x", head).splitlines()
    bare = bare[len(bare) // 4 : len(bare) - len(bare) // 4]
    # A tab or semicolon in every line is the delimiter, and any commas are then decimal marks.
    sure = (mark for mark in "\t;" if all(mark in line for line in [lines[0], *bare]))
    delimiter = next(sure, None) or sniff("".join(body))
    if delimiter in ("", "\t") and _is_regular([len(line.split()) for line in bare]):
        cells = [line.split("\t") for line in bare]
        is_tabbed = _is_regular(list(map(len, cells))) and not all(map(_joins_numbers, cells))
        delimiter = delimiter if delimiter and is_tabbed else " "
    return replace(file, delimiter=delimiter or ",")


def _is_zipped(path: Path) -> bool:
    with path.open("rb") as file:  # Browsers unzip a download and keep its name.
        return file.read(2) == b"\x1f\x8b"


def _open(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if _is_zipped(path) else path.open("rb")


def _unzipped(path: Path, read: Callable[[], str]) -> str:
    try:
        return read()
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError) as error:
        raise DataError(f"{path} is damaged: {error}.") from error


def _encoding(path: Path) -> str:
    """UTF-8, if nearly all of the text is valid as that, and else charset-normalizer's choice."""
    with _open(path) as file:  # Only the first block that is not ASCII can tell.
        blocks = iter(partial(file.read, _BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        sample += b"" if b"\0" in sample else file.readline()
    foreign = re.sub("[\1-\177]+", "", sample.decode(errors="replace"))
    if foreign.count("\ufffd") + foreign.count("\0") <= len(foreign) / 5:
        return "utf-8"
    from charset_normalizer import from_bytes

    if b"\0" not in sample:  # Lines of plain ASCII would drown the evidence.
        lines = (line for line in sample.splitlines() if not line.isascii())
        sample = b"\n".join(islice(lines, _SAMPLED_LINES))
    found = from_bytes(sample, cp_isolation=_CODE_PAGES, threshold=math.inf)
    if not (best := found.best()) or best.encoding == "utf_16":
        return "utf_16" if best else "utf-8"
    # Few words often leave a tie, which goes to the commonest code page.
    is_western = any("cp1252" in m.could_be_from_charset and m.chaos <= best.chaos for m in found)
    return "cp1252" if is_western else best.encoding


def _is_regular(widths: list[int]) -> bool:
    """Whether nearly all lines have the same number of cells, and more than one."""
    [(width, count)] = Counter(widths).most_common(1)
    return width > 1 and count >= 0.9 * len(widths)


def _joins_numbers(cells: list[str]) -> bool:
    return any(sum(map(is_number, cell.split())) > 1 and not is_number(cell) for cell in cells[:2])
