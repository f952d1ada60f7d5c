"""Translates users' own class labels into class numbers."""

from math import prod

import numpy as np

from graphnet.data.arrays import Array, Place, are_indices, first_false
from graphnet.data.encoding import Encoding, Label
from graphnet.data.table import Table
from graphnet.errors import DataError, suggest
from graphnet.graph import Target

_MISSING_NUMBERS = ("?", "-", "na", "n/a", "#n/a", "nan", "null")


def _class_count(target: Target) -> int | None:
    """How many labels the target tells apart; None for numbers, or for several binary answers."""
    if target.task == "classes":
        return target.dims[-1]
    return 2 if target.task != "numbers" and prod(target.dims) == 1 else None


def encode_labels(
    values: Array, place: Place, name: str, target: Target, encoding: Encoding | None
) -> tuple[Array, Encoding | None]:
    """Class numbers in place of labels, and the encoding that knows those labels."""
    is_one_hot = target.task == "classes" and values.shape[1:] == target.dims
    if is_one_hot or not _class_count(target):
        return values, encoding
    classes = encoding.classes.get(name) if encoding else None
    if _is_text(values):
        values = _as_text(values, place)
        classes = classes or _find_classes(values, target)
    elif not classes and target.task == "margin" and (values == -1).any():
        classes = (-1, 1)
    if not classes:
        return values, encoding
    return _class_numbers(values, classes, place), (encoding or Encoding()).knowing(name, classes)


def read_target(
    table: Table, column: str, name: str, target: Target, encoding: Encoding
) -> tuple[Array, Encoding]:
    """A table's target as numbers or as text. Whole numbers may be labels too, as 2 and 4."""
    count = _class_count(target)
    if not count:
        return table.numbers([column])[:, 0], encoding
    known = encoding.classes.get(name)
    numbers = table.numbers_or_nan([column])[:, 0]
    is_number = np.isfinite(numbers)
    if not is_number.all() or (known and isinstance(known[0], str)):
        return _text_labels(table, column, among_numbers=bool(is_number.any())), encoding
    are_codes = (numbers == np.floor(numbers)).all() and not are_indices(numbers, count).all()
    if not known and are_codes and len(np.unique(numbers)) == count:
        encoding = encoding.knowing(name, _find_classes(numbers, target))
    return numbers, encoding


def _text_labels(table: Table, column: str, among_numbers: bool) -> Array:
    labels = np.array([cell.strip() for cell in table.text(column)], dtype=str)
    missing = labels == ""
    if among_numbers:
        missing |= np.isin(np.strings.lower(labels), _MISSING_NUMBERS)
    if missing.any():
        raise DataError(
            f"{table.place_in([column])(first_false(~missing))}: the target is missing, as it is "
            f"in {missing.sum():,} of {len(missing):,} rows. Fill it in, or remove those rows."
        )
    return labels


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


def _find_classes(labels: Array, target: Target) -> tuple[Label, ...]:
    """The distinct labels in order: one for each class of the target."""
    distinct, counts = np.unique(labels, return_counts=True)
    classes = tuple(label if isinstance(label, str) else int(label) for label in distinct.tolist())
    if len(classes) != _class_count(target):
        seen = ", ".join(f"{label!r} ×{n}" for label, n in zip(classes[:10], counts, strict=False))
        raise DataError(
            f"the target has {len(classes)} different labels ({seen}"
            f"{', ...' if len(classes) > 10 else ''}), but {target.node!r} tells "
            f"{_class_count(target)} classes apart. Correct the labels, or the size of that node."
        )
    return classes


def _class_numbers(labels: Array, classes: tuple[Label, ...], place: Place) -> Array:
    distinct, which = np.unique(labels, return_inverse=True)
    number_of = {label: number for number, label in enumerate(classes)}
    numbers = np.array([number_of.get(label, -1) for label in distinct.tolist()], np.int64)[which]
    if (numbers < 0).any():
        index = first_false(numbers >= 0)
        label = labels.item(index)
        hint = f"Its labels are {list(classes)}."
        if isinstance(label, str) and isinstance(classes[0], str):
            hint = suggest(label, map(str, classes))
        shown = repr(label).removesuffix(".0")
        raise DataError(f"{place(index)}: the model does not know the label {shown}. {hint}")
    return numbers
