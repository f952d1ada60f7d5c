"""Reads targets from arrays and tables, and finds their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from graphnet.data.arrays import (
    Array,
    Place,
    Rows,
    are_indices,
    as_array,
    first_false,
    place_in,
    require,
)
from graphnet.data.categories import Category, Vocabulary, merge_spellings
from graphnet.data.column_types import ColumnTypes, Rule
from graphnet.data.encoding import Label
from graphnet.data.numeric import Boolean, Date
from graphnet.data.sequences import (
    Sizes,
    as_ragged,
    flat_values,
    is_list_of_rows,
    require_lengths,
    shared_dims,
)
from graphnet.data.tables import Table
from graphnet.data.tables.cells import text_of
from graphnet.errors import DataError, suggest
from graphnet.graph import Target
from graphnet.ir import Dims, is_named
from graphnet.ir.ragged import Ragged


@dataclass(frozen=True)
class Targets:
    """The values of one target, as the user gave them."""

    values: Array  # numbers, or with `labels`, each row's position among those
    place: Place
    labels: Sequence[Label] | None = None  # distinct, and in order
    by_number: bool = False  # whether the label "012" finds the class "12"
    # Set if rows differ in length. `values` then has a row for each position.
    rows: Ragged | None = None

    @classmethod
    def of_rows(cls, y: object, what: str) -> "Targets":
        """Reads a list of rows, each with a target for each of its positions."""
        values, place = flat_values(rows := as_ragged(y, what), what)
        return replace(cls.of_array(values, what), place=place, rows=rows)

    @classmethod
    def of_array(cls, y: object, what: str, dims: Dims = ()) -> "Targets":
        """Reads an array or a list. `dims` is the shape of the prediction, if that is known."""
        if is_list_of_rows(y, dims):
            return cls.of_rows(y, what)
        values, place = as_array(y, what), place_in(what)
        if values.dtype.kind == "O":
            is_text = np.vectorize(lambda value: isinstance(value, str), otypes=[bool])(values)
            if is_text.any():  # Otherwise None and NaN would become classes.
                require(is_text, values, place, "stands among labels that are text")
                values = values.astype(str)
        if values.dtype.kind in "UST":
            labels, numbers = np.unique(np.array(values.tolist(), str), return_inverse=True)
            return cls(numbers, place, labels.tolist())
        targets = cls(values, place)
        return targets.as_labels() if str(getattr(y, "dtype", "")) == "category" else targets

    def in_numbers(self, target: Target, sizes: Sizes, what: str) -> Target:
        """The graph's target with numbers for its named sizes, as `values` must fit it."""
        if self.rows is not None:
            require_lengths(self.rows, target.dims[0], sizes, what)
            target = target._replace(dims=target.dims[1:])
        is_open = is_named(target.dims)
        return target._replace(dims=shared_dims(target.dims, sizes, what)) if is_open else target

    def by_row(self, values: Array) -> Rows:
        """`values`, grouped into rows again if the rows differ in length."""
        return values if self.rows is None else self.rows.with_values(values)

    def all_in_row(self, flags: Array) -> Array:
        """For each row, whether all of its flags are True."""
        each = np.asarray(flags.reshape(len(flags), -1).all(axis=1))
        return each if self.rows is None else np.logical_and.reduceat(each, self.rows.edges[:-1])

    def as_labels(self) -> "Targets":
        """The same targets, with each distinct number taken as a label."""
        if self.labels is not None:
            return self
        distinct, numbers = np.unique(self.values, return_inverse=True)
        labels = [
            int(n) if isinstance(n, float) and n.is_integer() else n for n in distinct.tolist()
        ]
        return replace(self, values=numbers, labels=labels)

    def classes_for(self, target: Target, are_codes: bool) -> tuple[Label, ...] | None:
        """The labels of the classes, or None if the loss can take the values as they are.

        With `are_codes`, whole numbers that are not class numbers, such as 2 and 4, are labels.
        """
        count = class_count(target)
        if not count or (target.task == "classes" and self.values.shape[1:] == target.dims):
            return None
        if self.labels is None:
            if target.task == "margin" and (self.values == -1).any():
                return (-1, 1)
            if not are_codes or (self.values % 1).any() or are_indices(self.values, count).all():
                return None
        classes = tuple(self.as_labels().labels or ())
        if len(classes) == count:
            return classes
        if not any(isinstance(label, str) for label in classes):
            return None
        raise DataError(
            f"the target has {len(classes)} different labels ({self.counted_labels()}), but "
            f"{target.node!r} tells {count} classes apart. Correct the labels, or the size of "
            "that node."
        )

    def as_numbers(self, what: str) -> Array:
        if any(isinstance(label, str) for label in self.labels or ()):
            raise DataError(f"{what} must hold real numbers, not text.")
        return self.values if self.labels is None else np.array(self.labels)[self.values]

    def counted_labels(self) -> str:
        labels, counts = self.labels or (), np.bincount(self.values.ravel())
        seen = ", ".join(f"{label!r} ×{n}" for label, n in zip(labels[:10], counts, strict=False))
        return seen + (", ..." if len(labels) > 10 else "")

    def class_numbers(self, classes: tuple[Label, ...]) -> tuple[Array, str]:
        """Each label's number among `classes` or -1, and a message about the first unknown one."""
        given, exact = self.as_labels(), {label: number for number, label in enumerate(classes)}
        labels = given.labels or ()
        found = [exact.get(label, -1) for label in labels]
        if -1 in found:
            index = Vocabulary(classes, by_number=self.by_number).index
            found = [exact.get(label, index(label)) for label in labels]
        numbers = np.asarray(np.array(found, np.int64)[given.values])
        if -1 not in found:
            return numbers, ""
        first = first_false(numbers >= 0)
        label, hint = labels[given.values[first]], f"Its labels are {list(classes)}."
        if isinstance(label, str) and isinstance(classes[0], str):
            hint = suggest(label, map(str, classes))
        return numbers, f"{self.place(first)}: the model does not know the label {label!r}. {hint}"


def target_rule(types: ColumnTypes, name: str, is_numeric: bool) -> Rule:
    """The rule that parses a column to predict. With `is_numeric`, it cannot hold labels."""
    rule = types.numeric(name)
    if rule and not isinstance(rule, Date):
        return rule
    if not is_numeric:
        return types.category(name)
    return types.boolean(name) if isinstance(types.feature(name), Boolean) else types.number(name)


def columns_by_target(names: Sequence[str], targets: Mapping[str, Target]) -> dict[str, list[str]]:
    """Assigns columns to the targets of the same names, or else to the targets in order."""
    if set(names) == targets.keys() or len(targets) == 1:
        return {name: list(names) if len(targets) == 1 else [name] for name in targets}
    widths = {
        name: prod(t.dims[:-1] if t.task == "classes" else t.dims) for name, t in targets.items()
    }
    if sum(widths.values()) != len(names):
        raise DataError(
            f"the model's targets {list(targets)} take {sum(widths.values())} columns, not "
            f"{list(names)}. Give data.target or y as a list."
        )
    columns = iter(names)
    return {name: [next(columns) for _ in range(width)] for name, width in widths.items()}


def read_targets(
    table: Table, rules: Mapping[str, Sequence[Rule]]
) -> tuple[dict[str, Targets], Array, str]:
    """The targets of the rows that have them all, those rows, and a warning about the others."""
    columns = {rule.name: _column(table, rule) for each in rules.values() for rule in each}
    present = np.stack([values == values for values, _ in columns.values()], axis=1)
    rows, remark = np.flatnonzero(present.all(axis=1)), ""
    if len(rows) < table.rows:
        first = table.place_in(list(columns), (len(columns),))(first_false(present))
        if not len(rows):
            raise DataError(f"{first}: the target is missing, as it is in every row.")
        remark = (
            f"{table.rows - len(rows):,} of {table.rows:,} rows have no target, and are left out. "
            f"The first is at {first}. If that is a value, list it in data.not_missing."
        )

    def gathered(own: Sequence[Rule]) -> Targets:
        values, labels = columns[own[0].name]
        if len(own) > 1:
            values = np.stack([columns[rule.name][0] for rule in own], axis=1)
        place = table.place_in([rule.name for rule in own], values.shape[1:])
        values = values[rows] if labels is None else values[rows].astype(np.int64)
        by_number = isinstance(own[0], Category) and own[0].by_number
        return Targets(values, lambda at: place((int(rows[at[0]]), *at[1:])), labels, by_number)

    return {name: gathered(own) for name, own in rules.items()}, rows, remark


def _column(table: Table, rule: Rule) -> tuple[Array, list[Label] | None]:
    """Numbers, or the numbers of labels; NaN where the target is missing."""
    if not isinstance(rule, Category):
        return rule.values(table), None
    cells = table[rule.name].cells
    numbers, texts = merge_spellings(cells, rule.missing_keys)
    typed = {text_of(cell): cell for cell in cells.values if isinstance(cell, int | float)}
    labels: list[Label] = [text for text in texts if text]
    if typed.keys() >= set(labels):  # Booleans, 64-bit ids and numbers that are declared as codes.
        labels = sorted(typed[str(text)] for text in labels)
    number_of = {text_of(label): number for number, label in enumerate(labels)}
    return np.array([number_of.get(text, np.nan) for text in texts], float)[numbers], labels


def class_count(target: Target) -> int | None:
    """The number of classes of a target. None for numbers, and for several binary labels."""
    if target.task == "classes":
        return target.dims[-1]
    return 2 if target.task != "numbers" and prod(target.dims) == 1 else None
