"""Reads targets, and translates users' own class labels into class numbers."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from graphnet.data.arrays import Array, Place, are_indices, as_array, first_false, place_in
from graphnet.data.encoding import Label
from graphnet.data.kinds import are_numbers
from graphnet.data.tables import Table
from graphnet.data.tables.cells import is_number, key_of, tidy
from graphnet.errors import DataError, suggest
from graphnet.graph import Target


@dataclass(frozen=True)
class Answers:
    """One target as the user gave it."""

    values: Array  # numbers; or, with `labels`, the number of each row's label
    place: Place
    labels: Sequence[Label] | None = None  # distinct, and in order
    rows: Array | None = None  # of a table where some have no target: the others

    @classmethod
    def of_array(cls, y: object, what: str) -> "Answers":
        values, place = as_array(y, what), place_in(what)
        if not _is_text(values):
            return cls(values, place)
        labels, numbers = np.unique(_as_text(values, place), return_inverse=True)
        return cls(numbers, place, labels.tolist())

    @classmethod
    def of_column(
        cls, table: Table, name: str, is_numeric: bool, known: Sequence[Label] = ()
    ) -> "Answers":
        """`is_numeric` says that the target must be one, and `known` gives the model's labels."""
        labels: list[Label] | None = None
        is_text = any(isinstance(label, str) for label in known) or table.holds_booleans(name)
        if is_numeric or (not is_text and are_numbers(table, Counter(table.sampled(name)))):
            values = table.numbers(name)
            present = ~np.isnan(values)
        else:
            values, words = merge_spellings(*table.words(name), table.missing)
            present = values >= ("" in words)
            values, labels = values - ("" in words), [*filter(None, words)]
            if table.holds_booleans(name):
                labels = [label == "true" for label in labels]
        answers = cls(values, table.place_in([name]), labels)
        return answers if present.all() else answers._only(present)

    def as_labels(self) -> "Answers":
        """Each distinct number is a label."""
        if self.labels is not None:
            return self
        distinct, numbers = np.unique(self.values, return_inverse=True)
        labels = [
            int(n) if isinstance(n, float) and n.is_integer() else n for n in distinct.tolist()
        ]
        return replace(self, values=numbers, labels=labels)

    def classes_for(self, target: Target, are_codes: bool) -> tuple[Label, ...] | None:
        """None where the values are what the loss takes. With `are_codes`, 2 and 4 are labels."""
        count, answers = class_count(target), self
        if not count or (target.task == "classes" and self.values.shape[1:] == target.dims):
            return None
        if self.labels is None:
            if target.task == "margin" and (self.values == -1).any():
                return (-1, 1)
            if not are_codes or (self.values % 1).any() or are_indices(self.values, count).all():
                return None
            answers = self.as_labels()
        classes = tuple(answers.labels or ())
        if len(classes) == count:
            return classes
        if self.labels is None:
            return None
        raise DataError(
            f"the target has {len(classes)} different labels ({self.counted_labels()}), but "
            f"{target.node!r} tells {count} classes apart. Correct the labels, or the size of "
            "that node."
        )

    def counted_labels(self) -> str:
        labels, counts = self.labels or (), np.bincount(self.values.ravel())
        seen = ", ".join(f"{label!r} ×{n}" for label, n in zip(labels[:10], counts, strict=False))
        return seen + (", ..." if len(labels) > 10 else "")

    def class_numbers(self, classes: tuple[Label, ...]) -> Array:
        answers = self.as_labels()
        labels = answers.labels or ()
        by_key = {key_of(str(label)): number for number, label in enumerate(classes)}
        exact = {label: number for number, label in enumerate(classes)}
        found = [exact.get(label, by_key.get(key_of(str(label)), -1)) for label in labels]
        numbers = np.array(found, np.int64)[answers.values]
        if (numbers < 0).any():
            index = first_false(numbers >= 0)
            label = labels[answers.values[index]]
            hint = f"Its labels are {list(classes)}."
            if isinstance(label, str) and isinstance(classes[0], str):
                hint = suggest(label, map(str, classes))
            raise DataError(
                f"{self.place(index)}: the model does not know the label {label!r}. {hint}"
            )
        return np.asarray(numbers)

    def _only(self, present: Array) -> "Answers":
        rows, first = np.flatnonzero(present), self.place(first_false(present))
        if not len(rows):
            raise DataError(f"{first}: the target is missing, as it is in every row.")
        warnings.warn(
            f"{len(present) - len(rows):,} of {len(present):,} rows have no target, and are left "
            f"out. The first is at {first}.",
            stacklevel=1,
        )
        return Answers(
            self.values[rows], lambda index: self.place((int(rows[index[0]]),)), self.labels, rows
        )


def class_count(target: Target) -> int | None:
    """How many labels the target tells apart; None for numbers, or for several binary answers."""
    if target.task == "classes":
        return target.dims[-1]
    return 2 if target.task != "numbers" and prod(target.dims) == 1 else None


def merge_spellings(
    codes: Array, spellings: list[str], missing: Collection[str]
) -> tuple[Array, list[str]]:
    """The values in order, each in its commonest spelling; and for each code its value's number.

    Missing is the value "". Single letters such as "a" and "A" stay apart if both are common.
    """
    counts = np.bincount(codes, minlength=len(spellings)).tolist()
    tidied, totals = list(map(tidy, spellings)), Counter[str]()
    for text, times in zip(tidied, counts, strict=True):
        totals[text] += times
    commonest: dict[str, str] = {}
    value_of: dict[str, tuple[str, str]] = {}
    for text in sorted(+totals, key=lambda text: (-totals[text], text)):
        key = key_of(text)
        first = commonest.setdefault(key, text)
        stays_apart = len(text) == 1 and text.isalpha() and 5 * totals[text] >= totals[first]
        spelling = key if is_number(key) and re.search("[.,eE]", first) else first  # 3 for 3.0
        value_of[text] = ("", "") if key in missing else (key, text if stays_apart else spelling)
    number_of = {value: at for at, value in enumerate(sorted(set(value_of.values())))}
    numbers = np.array([number_of[value_of[text]] if totals[text] else 0 for text in tidied], int)
    return numbers[codes], [spelling for _, spelling in number_of]


def _is_text(values: Array) -> bool:
    if values.dtype.kind == "O":
        return any(isinstance(value, str) for value in values.flat)
    return values.dtype.kind in "UST"


def _as_text(values: Array, place: Place) -> Array:
    if values.dtype.kind == "O":
        # Otherwise None and NaN, which stand for missing labels, would become classes.
        good = np.vectorize(lambda value: isinstance(value, str), otypes=[bool])(values)
        if not good.all():
            index = first_false(good)
            raise DataError(f"{place(index)}: {values[index]!r} stands among labels that are text.")
    return values if values.dtype.kind == "U" else np.array(values.tolist(), dtype=str)
