"""Turns the user's targets into what a loss takes: class numbers, or standardised values."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphnet.data.arrays import (
    Array,
    Place,
    Rows,
    are_indices,
    as_numbers,
    first_false,
    require,
    shaped,
    with_rows,
)
from graphnet.data.categories import Category
from graphnet.data.column_types import ColumnTypes, Rule
from graphnet.data.encoding import Encoding
from graphnet.data.inputs import Warned
from graphnet.data.sequences import Sizes
from graphnet.data.tables import Table
from graphnet.data.targets import Targets, class_count, columns_by_target, target_rule
from graphnet.errors import DataError
from graphnet.graph import Target
from graphnet.spec import DataSpec

_SUM_TOLERANCE = 2e-3  # admits probabilities that were stored as float16
_FLATTEN = " For one class a row, add a flatten node; for images, start from `graphnet new images`."


class TargetEncoder:
    """Encodes the targets of one data set, one after another.

    Afterwards `encoding` also holds the labels that it has met for the first time, and `is_known`
    is False for each row with a label that the model does not know.
    """

    def __init__(
        self,
        encoding: Encoding | None,
        rows: int,
        is_training: bool,
        are_codes: bool,
        warned: Warned,
    ):
        self.encoding, self.is_known = encoding, np.ones(rows, bool)
        self._is_training, self._are_codes, self._warned = is_training, are_codes, warned

    def encode(self, name: str, given: Targets, target: Target, sizes: Sizes) -> Rows:
        """The values to feed for the graph's target `name`."""
        what = f"target {name!r}"
        target = given.in_numbers(target, sizes, what)
        values = self._class_numbers(name, given, target)
        values = as_numbers(given.as_numbers(what), what) if values is None else values
        values = _checked(values, target, what, given.place)
        if self.encoding and name in self.encoding.scales:
            values = self._standardised(name, values, self.encoding, given.place)
        return given.by_row(values)

    def _class_numbers(self, name: str, given: Targets, target: Target) -> Array | None:
        """The number of each label, or None if the values are not labels."""
        known = self.encoding.classes.get(name) if self.encoding else None
        is_one_hot = target.task == "classes" and given.values.shape[1:] == target.dims
        if is_one_hot or not (classes := known or given.classes_for(target, self._are_codes)):
            return None
        numbers, unknown = given.class_numbers(classes)
        self.is_known &= given.all_in_row(numbers >= 0)
        if unknown and (self._is_training or not self.is_known.any()):
            raise DataError(unknown)
        self._warned.once(unknown and f"{unknown} Such rows count as wrong.")
        if not known:
            self.encoding = (self.encoding or Encoding()).with_classes(name, classes)
        return numbers.clip(0)

    def _standardised(self, name: str, y: Array, encoding: Encoding, place: Place) -> Array:
        """Training clips the outliers that fitting found. Evaluation takes them as they are."""
        low, high = np.array([scale.bounds for scale in encoding.scales[name]]).T
        if self._is_training and not (usual := ~((y < low) | (y > high)) | np.isinf(y)).all():
            at = first_false(usual)
            self._warned.once(
                f"{place(at[: 1 + (y[0].size > 1)])}: the target {y[at]:g} lies far from the "
                f"others. Training clips {(~usual).sum():,} such. If it marks a gap, list it in "
                "data.missing.",
                subject=(name, "outliers"),
            )
            y = np.where(usual, y, y.clip(low, high))
        means, stds = encoding.moments(name)
        return np.asarray((y - means) / stds)


def rules_by_target(
    table: Table,
    names: Sequence[str],
    targets: Mapping[str, Target],
    encoding: Encoding,
    options: DataSpec,
) -> dict[str, list[Rule]]:
    """For each of the graph's targets, the rules that parse its columns among `names`.

    A column with another name than in training is parsed as the training column was.
    """
    if used := [name for name in map(table.find, encoding.input_names) if name in names]:
        raise DataError(f"{used[0]!r} is one of the model's features, not its target.")
    saved = {table.find(rule.name): rule for rule in encoding.targets}
    if saved.keys() != set(names):
        saved = dict(zip(names, encoding.targets, strict=False))
    types = ColumnTypes(table, options)

    def rule_for(name: str, target: str, is_numeric: bool) -> Rule:
        if name in saved:
            return saved[name].model_copy(update={"name": name})
        if labels := [x for x in encoding.classes.get(target, ()) if isinstance(x, str)]:
            return Category(name=name, missing=options.missing, not_missing=tuple(labels))
        return target_rule(types, name, is_numeric or not class_count(targets[target]))

    ordered = list(map(str, saved)) if len(saved) == len(names) else names
    return {
        target: [rule_for(name, target, len(columns) > 1) for name in columns]
        for target, columns in columns_by_target(ordered, targets).items()
    }


def _checked(array: Array, target: Target, what: str, place: Place) -> Array:
    """Checks a target's values, and returns them in the prediction's shape, or as class numbers."""
    if target.task == "classes":
        return _checked_classes(array, target, what, place)
    fitted = shaped(array, target.dims, what)
    if target.task == "binary":
        require((array >= 0) & (array <= 1), array, place, "is not a binary target, from 0 to 1")
    elif target.task == "margin":
        negative = -1 if (array == -1).any() else 0
        rule = "is not a target of a margin loss: all are 0 or 1, or all are -1 or 1"
        require((array == negative) | (array == 1), array, place, rule)
    return fitted


def _checked_classes(array: Array, target: Target, what: str, place: Place) -> Array:
    positions, count = target.dims[:-1], target.dims[-1]
    given = array.shape[1:]
    if given == target.dims:
        require((array >= 0) & (array <= 1), array, place, "is not a probability")
        sums = array.sum(axis=-1, dtype=np.float64)
        rule = "is the sum of the probabilities, which must be 1"
        require(abs(sums - 1) <= _SUM_TOLERANCE, sums.round(6), place, rule)
        return array
    if given not in (positions, (*positions, 1)):
        hint = _FLATTEN if positions and not given else ""
        raise DataError(
            f"{what} has shape {list(array.shape)}, but the model needs class numbers "
            f"{with_rows(positions)} or probabilities {with_rows(target.dims)}.{hint}"
        )
    labels = array.reshape(len(array), *positions)
    rule = f"is not a class of {target.node!r}, whose classes are 0 to {count - 1}"
    require(are_indices(labels, count), labels, place, rule)
    return labels
