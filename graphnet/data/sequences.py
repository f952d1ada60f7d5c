"""Checks data whose shapes have named sizes, and finds each row's value of those sizes."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphnet.data.arrays import Array, Place, Rows, as_array, as_numbers, place_in, with_rows
from graphnet.errors import DataError
from graphnet.graph import Graph
from graphnet.graph.requirements import MAX_LENGTH
from graphnet.ir import Dims, Size, is_named
from graphnet.ir.ragged import Ragged
from graphnet.ir.sizes import value_of

Sizes = dict[str, Array]  # by name, the size that each row has


def is_list_of_rows(value: object, dims: Dims) -> bool:
    """Whether `value` gives rows one by one, as it may where their first axis is named."""
    is_listed = isinstance(value, list | tuple | Ragged) or getattr(value, "dtype", "") == "O"
    return is_listed and is_named(dims[:1])


def as_ragged(rows: object, what: str) -> Ragged:
    """A list of rows, laid end to end. They may have any dtype, and differ in their first axis."""
    if isinstance(rows, Ragged):
        return rows
    arrays = [as_array(row, f"{what}, row {number}") for number, row in enumerate(rows)]  # type: ignore[arg-type, var-annotated]
    if not arrays:
        raise DataError(f"{what} has no rows.")
    for number, array in enumerate(arrays):
        if not len(array):
            raise DataError(f"{what}, row {number}, is empty. Each row needs a position or more.")
        _require_within_limit(len(array), what)
        if array.shape[1:] != arrays[0].shape[1:]:
            raise DataError(
                f"{what}, row {number}, has shape {list(array.shape)}, but row 0 has "
                f"{list(arrays[0].shape)}. Rows may differ only in their first axis."
            )
    return Ragged.of(arrays)


def named_input(value: object, dims: Dims, what: str, may_stay_on_gpu: bool) -> Rows:
    """Checks an input whose shape has named sizes, and returns an array or a `Ragged`."""
    if not is_list_of_rows(value, dims):
        array = as_numbers(value, what, may_stay_on_gpu)
        return array.reshape(len(array), *_fitted(array.shape[1:], dims, what))
    rows = as_ragged(value, what)
    later = _fitted((int(rows.lengths[0]), *rows.values.shape[1:]), dims, what)[1:]
    return rows.with_values(as_numbers(rows.values, what).reshape(-1, *later))


def _fitted(given: Dims, dims: Dims, what: str) -> Dims:
    """Checks the shape of a row against `dims`. A last axis of size 1 may be left out."""
    shape = (*given, 1) if len(given) == len(dims) - 1 and dims[-1] == 1 else given
    pairs = zip(shape, dims, strict=False)
    if len(shape) != len(dims) or not all(n == size or is_named([size]) for n, size in pairs):
        hint = " For a single example, put it in a list." if len(given) < len(dims) else ""
        raise DataError(
            f"{what} has rows of shape {list(given)}, but the model needs {with_rows(dims)}.{hint}"
        )
    if 0 in shape:
        raise DataError(f"{what} has rows of shape {list(given)}, which are empty.")
    for size, length in zip(dims, shape, strict=True):
        if is_named([size]):
            _require_within_limit(length, what)
    return shape


def _require_within_limit(length: int, what: str) -> None:
    """Arrays are checked before their values are copied or read, and texts once they are tokens."""
    if length > MAX_LENGTH:
        raise DataError(
            f"{what} has a row with {length:,} positions, over the limit of {MAX_LENGTH:,}. "
            "Cut it into shorter rows."
        )


def sizes_of(graph: Graph, inputs: Mapping[str, Rows]) -> Sizes:
    """Each row's value of each named size. The inputs must agree, and suit every node."""
    sizes: Sizes = {}
    sources: dict[str, str] = {}
    for name, rows in inputs.items():
        for axis, size in enumerate(graph.shapes[name]):
            if isinstance(size, Size):
                found = _sizes_along(rows, axis)
                _require_within_limit(found.max(initial=0), f"input {name!r}")
                known = sizes.setdefault(str(size), found)
                source = sources.setdefault(str(size), name)
                for row in np.flatnonzero(known != found)[:1]:
                    raise DataError(
                        f"row {row} has {size} = {known[row]} in input {source!r}, but "
                        f"{found[row]} in input {name!r}. They must agree."
                    )
    for requirement in graph.requirements:
        for row in np.flatnonzero(~requirement.is_met(sizes))[:1]:
            has = " and ".join(f"{n} = {sizes[n][row]}" for n in sorted(requirement.size.names))
            raise DataError(
                f"row {row} has {has}, but node {requirement.node!r} needs {requirement.need}."
            )
    return sizes


def _sizes_along(rows: Rows, axis: int) -> Array:
    if not isinstance(rows, Ragged):
        return np.full(len(rows), rows.shape[1 + axis])
    return rows.lengths if axis == 0 else np.full(len(rows), rows.values.shape[axis])


def shared_dims(dims: Dims, sizes: Sizes, what: str) -> Dims:
    """`dims` in numbers, which must be the same for every row."""
    found = [np.unique(value_of(size, sizes)) for size in dims]
    for size, values in zip(dims, found, strict=True):
        if len(values) > 1:
            raise DataError(
                f"the rows differ in {size}, so {what} must be a list with an array for each row."
            )
    return tuple(int(values[0]) for values in found)


def require_lengths(rows: Ragged, size: int, sizes: Sizes, what: str) -> None:
    wanted = value_of(size, sizes)
    for row in np.flatnonzero(rows.lengths != wanted)[:1]:
        raise DataError(
            f"{what}, row {row}, has {rows.lengths[row]} positions, but the model gives "
            f"{wanted[row]} for that row."
        )


def flat_values(rows: Rows, what: str) -> tuple[Array, Place]:
    """One array with all the rows' values, and a function that names its entries in errors."""
    if not isinstance(rows, Ragged):
        return rows, place_in(what)

    def place(index: Sequence[int]) -> str:
        return f"{what}, row {rows.row_numbers[index[0]]}, position {rows.positions[index[0]]}"

    return rows.values, place
