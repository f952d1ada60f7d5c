"""Tells from a sample of its cells what a column holds."""

import re
from collections import Counter
from typing import Literal

import numpy as np

from graphnet.data.arrays import Array
from graphnet.data.tables import Table
from graphnet.data.tables.cells import TRUTHS, is_number, key_of, tidy, unit_of
from graphnet.data.tables.dates import looks_like_date

Kind = Literal["number", "boolean", "date", "category", "id", "free text", "constant", "empty"]

_FEW = 20  # So few distinct values are never ids, unless no two rows share one.
_MOST_CODES = 5
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id|uuid|key|index|idx)|.*[a-z](Id|ID)|(?i:id[\W_].*)")


def kind_of(table: Table, name: str, sample: list[str], rows: Array) -> Kind:
    """`sample` holds cells of the training `rows`."""
    counts = Counter(sample)
    if are_numbers(table, counts):
        return _kind_of_numbers(table, name, rows)
    keys = Counter(key_of(cell) for cell in counts.elements())
    filled = {key: times for key, times in keys.items() if key not in table.missing}
    dates = sum(times for cell, times in counts.items() if looks_like_date(tidy(cell)))
    if dates > 0.8 * sum(filled.values()):
        return "date"
    if len(filled) > _FEW and shared_unit(table, sample):
        return "number"
    repeats = sum(filled.values()) - len(filled)
    if len(filled) > (_FEW if repeats else 4) and repeats < len(filled):
        # In a sample of a long table, even a category's values may all differ.
        if table.distinct_share(name) > 0.5:
            return "free text" if 2 * sum(" " in key for key in filled) > len(filled) else "id"
        return "category"
    codes, spellings = table.words(name)  # A sample would miss a rare value.
    if not filled and are_numbers(table, Counter(spellings)):
        return _kind_of_numbers(table, name, rows)
    seen = {key_of(spellings[code]) for code in np.flatnonzero(np.bincount(codes[rows]))}
    if not (values := seen - table.missing):
        return "empty"
    if values <= TRUTHS.keys() and len({TRUTHS[key] for key in values}) == 2:
        return "boolean"
    return "constant" if len(seen) == 1 else "category"


def are_numbers(table: Table, counts: Counter[str]) -> bool:
    """A few stray words do not make text of numbers: they are refused, by their place."""
    numbers = {cell: times for cell, times in counts.items() if is_number(cell)}
    others = (cell for cell in counts.keys() - numbers.keys())
    strays = [counts[cell] for cell in others if key_of(cell) not in table.no_number]
    if not numbers or any(re.fullmatch(r" *0\d{3,} *", cell) for cell in numbers):  # such as 02134
        return False
    if len(numbers) <= _FEW and strays and min(strays) > 1:  # such as 0, 1, 2 and "3+"
        return False
    return sum(strays) <= max(1, sum(numbers.values()) / 5) and sum(strays) < sum(numbers.values())


def shared_unit(table: Table, sample: list[str]) -> str:
    """The unit that most cells end in, as "12 kg" does; or else nothing."""
    words = [cell for cell in set(sample) if not is_number(cell)]
    units = Counter(unit_of(cell) for cell in words if key_of(cell) not in table.no_number)
    filled = len(set(sample)) - len(words) + units.total()
    return next((unit for unit, times in units.items() if times > 0.8 * filled), "")


def _kind_of_numbers(table: Table, name: str, rows: Array) -> Kind:
    values = table.numbers(name)[rows]
    present = values[~np.isnan(values)]
    low, high = present.min(initial=np.inf), present.max(initial=-np.inf)
    if not len(present):
        return "empty"
    if low == high:
        return "constant" if len(present) == len(values) else "number"
    if (present != np.floor(present)).any():
        return "number"
    distinct = len(np.unique(present))
    if (low, high) == (0, 1):
        return "boolean"
    if 2 < distinct == high - low + 1 <= _MOST_CODES and len(present) >= 10 * distinct:
        return "category"  # A position for each code loses nothing, and assumes no order.
    counts_rows = len(rows) > _FEW and any((values == rows + first).all() for first in (0, 1))
    is_serial = not table.has_header and name == table.names[0] and low >= 10_000
    is_named = _ID_NAME.fullmatch(name) is not None
    if counts_rows or ((is_serial or is_named) and distinct > 0.9 * len(present)):
        return "id"
    return "category" if is_named and name.lower().endswith("id") else "number"
