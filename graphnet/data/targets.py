"""Checks a target's shape and values against what its loss can take."""

import numpy as np

from graphnet.data.arrays import Array, Place, are_indices, require, shaped, with_rows
from graphnet.errors import DataError
from graphnet.graph import Target

_SUM_TOLERANCE = 2e-3  # admits probabilities that were stored as float16
_FLATTEN = " For one class a row, add a flatten node; for images, start from `graphnet new images`."


def checked_target(array: Array, target: Target, what: str, place: Place) -> Array:
    """`array` in the prediction's shape; or, for class numbers, without its last axis."""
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
