"""The rule by which a category becomes inputs, and the look-up of values and class labels."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from pydantic import Field

from graphnet.data.arrays import Array
from graphnet.data.numeric import CellWriter, EncodedColumn
from graphnet.data.tables import Table, cells
from graphnet.data.tables.cells import key_of, keys_of, native, text_of, tidy
from graphnet.data.tables.column import Cells
from graphnet.plugin import Options


class Vocabulary:
    """Finds a cell among `values`: by its exact spelling, or else by its `key_of`.

    The value "" stands for a missing cell. A cell whose type is a number also finds the one value
    that equals it as a number, such as "02134".
    """

    def __init__(
        self, values: Sequence[object], missing: Collection[str] = (), by_number: bool = False
    ):
        texts = list(map(text_of, values))
        self._missing, self._by_number = missing, by_number
        self._keys = {key_of(text): at for at, text in enumerate(texts)}
        self._exact = {text: at for at, text in enumerate(texts)}
        numbers = list(map(_code_number, texts))
        once = Counter(numbers)
        self._numbers = {n: at for at, n in enumerate(numbers) if once[n] == 1} | {None: -1}

    def index(self, cell: object) -> int:
        """The position of the cell's value, or -1 if it has none."""
        text = tidy(text_of(cell))
        if text in self._exact:
            return self._exact[text]
        key = "" if key_of(text) in self._missing else key_of(text)
        found = self._exact.get(key, self._keys.get(key, -1))
        if found < 0 and key and (self._by_number or not isinstance(cell, str)):
            return self._numbers.get(_code_number(text), -1)
        return found


class Category(Options):
    """The rule for a categorical column: one-hot encoding, followed by any target encoding.

    A cell gives a 1 at the position of its value, and then that value's `effects`. An unknown value
    gives zeros.
    """

    kind: Literal["category"] = "category"
    name: str
    values: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()  # other spellings in the training table, for exports
    missing: tuple[str, ...] = ()  # marks of a missing value, besides `cells.MISSING`
    not_missing: tuple[str, ...] = ()  # marks in `cells.MISSING` that are values here
    by_number: bool = False  # whether 012 finds 12, and 1.10 finds 1.1
    # Target encoding, where there are too many values for one-hot: how each shifts the target's
    # mean.
    effects: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    # For each fold, the effects measured on the other folds. Training row i is in fold i % folds.
    cross_fitted: tuple[dict[str, tuple[float, ...]], ...] = ()

    @property
    def width(self) -> int:
        return len(self.values) + len(next(iter(self.effects.values()), ()))

    @property
    def missing_keys(self) -> frozenset[str]:
        return (cells.MISSING - keys_of(self.not_missing)) | keys_of(self.missing)

    @property
    def known(self) -> list[str]:
        return list(dict.fromkeys([*self.values, *self.effects]))

    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.known, self.missing_keys, self.by_number)

    def listed_spellings(self) -> dict[str, int]:
        """Each known spelling with its row in `rows`, for exports, which compare text exactly.

        These are the spellings seen in training, and their usual changes of case.
        """
        words = {*self.known, *self.spellings, *self.missing_keys, *self.missing, "NaN", "NaT"}
        words |= {f"{key_of(word)}.0" for word in words if word.isdecimal()}
        cases = (str, str.lower, str.upper, str.title, str.capitalize, key_of)
        index, count = self.vocabulary().index, len(self.known) + 1
        return {text: index(text) % count for text in sorted({f(x) for x in words for f in cases})}

    def rows(self, effects: dict[str, tuple[float, ...]]) -> Array:
        """A row of inputs for each known value, and a last one for any other."""
        known, count = self.known, len(self.values)
        rows = np.eye(len(known) + 1, self.width, dtype=np.float32)
        nothing = (0.0,) * (self.width - count)
        rows[:, count:] = [*(effects.get(value, nothing) for value in known), nothing]
        return rows

    def read(self, table: Table, is_training: bool = False) -> EncodedColumn:
        """Prepares to encode this rule's column. Training rows get the cross-fitted effects."""
        found = table[self.name].cells
        numbers = np.array(list(map(self.vocabulary().index, found.values)), int)
        folds = np.stack(list(map(self.rows, is_training * self.cross_fitted or [self.effects])))

        def write(rows: slice, out: Array) -> None:
            fold = np.arange(rows.start, rows.stop) % len(folds) if len(folds) > 1 else 0
            out[:] = folds[fold, numbers[found.codes[rows]]]

        if (numbers >= 0).all():
            return EncodedColumn(write, {})
        count, example = found.counts[numbers < 0].sum(), text_of(found.values[numbers.argmin()])
        remark = f"{count:,} unseen or rare ({tidy(example)!r:.30}), read as no category"
        return EncodedColumn(write, {"unseen": remark})

    def cell_writer(self, at: int) -> CellWriter:
        """A function that encodes one cell into a row, from position `at` on."""
        vocabulary, rows = self.vocabulary(), self.rows(self.effects)

        @lru_cache(4096, typed=True)
        def entries(cell: Any) -> tuple[list[tuple[int, float]], str | None]:
            number = vocabulary.index(native(cell))
            found = [(at + int(k), float(rows[number, k])) for k in np.flatnonzero(rows[number])]
            return found, "unseen" if number < 0 else None

        def write(cell: Any, out: Any) -> str | None:
            found, remark = entries(cell)
            for place, value in found:
                out[place] = value
            return remark

        return write

    def describe(self) -> str:
        if self.effects:
            return f"the {len(self.values)} commonest; the target's mean for {len(self.effects):,}"
        shown = ", ".join(
            value[:15] + "…" if len(value) > 16 else value or "(missing)"
            for value in self.values[:4]
        )
        return shown + (f", ... ({len(self.values)} values)" if len(self.values) > 4 else "")


def _code_number(text: str) -> float | None:
    """The value of a numeral that is short enough for a float to hold exactly, or None."""
    if not text[-1:].isdigit() or len(text) > 15 or text[-4:-3] == ",":
        return None
    return cells.number_readings(text.replace(",", "."))[0]


def merge_spellings(found: Cells, missing: Collection[str]) -> tuple[Array, list[str]]:
    """Merges the spellings of one value, such as "Male" and " male".

    Returns each row's value as a number, and the sorted values in their commonest spellings. A
    missing cell has the value "". "a" and "A" stay apart if both are common, as do "Na" and "NA".
    """
    tidied, totals = [tidy(text_of(cell)) for cell in found.values], Counter[str]()
    for text, times in zip(tidied, found.counts.tolist(), strict=True):
        totals[text] += times
    commonest: dict[str, str] = {}
    value_of: dict[str, tuple[str, str]] = {}
    for text in sorted(+totals, key=lambda text: (-totals[text], text)):
        key = key_of(text)
        first = commonest.setdefault(key, text)
        has_case = key in cells.MISSING or (len(text) == 1 and text.isalpha())
        stays_apart = has_case and 5 * totals[text] >= totals[first]
        spelling = first if any(map(str.isalpha, key)) else key  # 3 for 3.0
        value_of[text] = ("", "") if key in missing else (key, text if stays_apart else spelling)
    number_of = {value: at for at, value in enumerate(sorted(set(value_of.values())))}
    numbers = np.array([number_of[value_of[text]] if totals[text] else 0 for text in tidied], int)
    return numbers[found.codes], [spelling for _, spelling in number_of]
