"""Converts what the caller passed to arrays of the right shape, and checks their values."""

from collections.abc import Callable, Collection, Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import DataError
from graphnet.ir import ROWS, Dims, describe
from graphnet.runtime import as_cupy, is_on_gpu, on_host

Array = NDArray[Any]
Rows = Any  # an array, or a `Ragged` if the rows were given as a list
# Names the place of an entry for an error, from its index: "y, row 3" or "a.csv, line 5".
Place = Callable[[Dims], str]


def as_array(value: object, what: str, may_stay_on_gpu: bool = False) -> Array:
    """`value` as an array with an axis of rows, of any dtype. `what` names it in errors."""
    if type(value) is not np.ndarray:
        if isinstance(value, np.ma.MaskedArray) and value.mask.any():
            raise DataError(f"{what} has masked entries. Fill them in, or remove their rows.")
        try:
            array: Array = as_cupy(value) if is_on_gpu(value) else np.asarray(value)
        except (ValueError, TypeError, RuntimeError, BufferError) as error:
            raise DataError(f"{what} cannot be made into an array: {error}") from error
        value = array if may_stay_on_gpu else on_host(array)
    if value.ndim == 0:
        raise DataError(f"{what} must be an array with a row for each example, not {value!s:.60}.")
    return value


def as_numbers(value: object, what: str, may_stay_on_gpu: bool = False) -> Array:
    """`value` as an array of real numbers, not copied if it is one."""
    array = as_array(value, what, may_stay_on_gpu)
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind != "O":
        found = "text" if array.dtype.kind in "UST" else array.dtype.name
        raise DataError(f"{what} must hold real numbers, not {found}.")
    try:
        return array.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise DataError(f"{what} must hold real numbers: {error}") from error


def shaped(array: Array, dims: Dims, what: str) -> Array:
    """`array` as [rows, *dims], if that leaves no doubt about which value goes where."""
    given = array.shape[1:]
    if given == dims:
        return array
    if prod(given) == prod(dims) and _is_same_layout(_long_axes(given), _long_axes(dims)):
        return array.reshape(len(array), *dims)
    raise DataError(
        f"{what} has shape {list(array.shape)}, but the model needs {with_rows(dims)}."
        + _layout_hint(array.shape, dims)
    )


def with_rows(dims: Dims) -> str:
    """A row's shape as errors show it, such as "[rows, 3]"."""
    return describe((ROWS, *dims))


def place_in(what: str) -> Place:
    """Names the entries of the array `what` by row and column."""

    def place(index: Dims) -> str:
        row, *rest = index
        if not rest:
            return f"{what}, row {row}"
        return f"{what}, row {row}, " + (f"column {rest[0]}" if len(rest) == 1 else f"at {rest}")

    return place


def first_false(good: NDArray[np.bool_]) -> Dims:
    """The index of the first entry that is False."""
    return tuple(map(int, np.unravel_index(good.argmin(), good.shape)))


def require(good: NDArray[np.bool_], array: Array, place: Place, rule: str) -> None:
    """Refuses the first entry of `array` that is not `good`."""
    if not good.all():
        index = first_false(good)
        raise DataError(f"{place(index)}: {str(array[index]).removesuffix('.0')} {rule}.")


def require_indices(array: Array, bounds: Array, place: Place, signed: bool = False) -> None:
    """Refuses an index out of range. `bounds` broadcasts to a row, and is inf for no index."""
    array = on_host(array)
    is_plain = array.dtype.kind in "iu" and array.size and bounds.size == 1
    if is_plain and array.min() >= 0 and array.max() < bounds.item():
        return
    from_start = np.where(array < 0, array + bounds, array) if signed else array
    if not (good := np.isinf(bounds) | are_indices(from_start, bounds)).all():
        bound = int(np.broadcast_to(bounds, good.shape)[first_false(good)])
        require(good, array, place, f"is not an index from {-bound * signed} to {bound - 1}")


def require_fitting(array: Array, dtype: np.dtype[Any], place: Place) -> None:
    """Refuses a value that an input of integers or of booleans cannot hold."""
    if not np.can_cast(array.dtype, dtype):
        array = on_host(array)
        with np.errstate(invalid="ignore"):
            good = array.astype(dtype) == array
        rule = "is not 0 or 1" if dtype.kind == "b" else f"is not a whole number that {dtype} holds"
        require(good, array, place, rule)


def are_indices(array: Array, size: int | Array) -> NDArray[np.bool_]:
    good = (array >= 0) & (array < np.asarray(size))
    return good & (array == np.floor(array)) if array.dtype.kind == "f" else good


def by_name(given: object, names: Collection[str], argument: str, role: str) -> dict[str, object]:
    """The argument `x` or `y` as a dict with exactly these `names`."""
    if isinstance(given, np.ndarray) or not isinstance(given, Mapping):
        if len(names) == (given is not None):
            return dict.fromkeys(names, given)
        if not names:
            raise DataError(f"the model takes no {role} from the data. Leave out {argument}.")
        form = "an array for" if len(names) == 1 else "a dict with an array for each"
        raise DataError(f"{argument} must be {form} {role} {', '.join(map(repr, names))}.")
    if given.keys() != set(names):
        raise DataError(f"{argument} has the keys {list(given)}; the {role}s are {list(names)}.")
    return {name: given[name] for name in names}


def checked_weights(row_weights: object) -> Array:
    weights = shaped(as_numbers(row_weights, "row_weights"), (), "row_weights")
    good = np.isfinite(weights) & (weights >= 0)
    require(good, weights, place_in("row_weights"), "is not a finite number of 0 or more")
    return weights


def require_equal_rows(arrays: dict[str, Rows]) -> None:
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{what} has {len(array)}" for what, array in arrays.items())
        raise DataError(f"the numbers of rows differ: {counts}.")


def _long_axes(dims: Dims) -> Dims:
    return tuple(size for size in dims if size != 1)


def _is_same_layout(given: Dims, wanted: Dims) -> bool:
    # A flat row may become a matrix, but not a colour image, whose channels could be first or last.
    return given == wanted or len(wanted) == 1 or (len(given), len(wanted)) == (1, 2)


def _layout_hint(shape: Dims, dims: Dims) -> str:
    given = shape[1:]
    if shape == dims:
        return " For a single example, add the axis of rows: array[None]."
    if given[1:] + given[:1] == dims:
        return " Channels come last: use np.moveaxis(array, 1, -1)."
    if prod(given) == prod(dims):
        return " Reshape or transpose it, so that the order of the values is not a guess."
    return ""
