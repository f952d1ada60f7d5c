"""Holds rows of different lengths, such as sentences, in one array."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The names of the inputs that describe such rows to a program. Each ends in the name of a size.
LENGTHS = "lengths/"  # for each row
STARTS = "starts/"  # for each row, the number of its first token
ROW_NUMBERS = "row_numbers/"  # for each token
POSITIONS = "positions/"  # for each token, within its row


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows that differ in the size of their first axis, concatenated along that axis."""

    values: NDArray[Any]
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, rows: Ragged | NDArray[Any] | Sequence[NDArray[Any]]) -> Ragged:
        """Accepts a `Ragged`, an array of equally long rows, or a list of rows."""
        if isinstance(rows, Ragged):
            return rows
        if isinstance(rows, np.ndarray):
            return cls(rows.reshape(-1, *rows.shape[2:]), np.full(len(rows), rows.shape[1]))
        return cls(np.concatenate(rows), np.array([len(row) for row in rows], np.int64))

    @classmethod
    def cut_from(cls, padded: NDArray[Any], lengths: NDArray[np.int64]) -> Ragged:
        """Takes the first `lengths` positions of each row of a padded array."""
        return cls(padded[np.arange(padded.shape[1]) < lengths[:, None]], lengths)

    @cached_property
    def edges(self) -> NDArray[np.int64]:
        """The index in `values` at which each row starts, followed by the end of the last."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @cached_property
    def row_numbers(self) -> NDArray[np.int64]:
        """For each position in `values`, the row that it belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        """For each position in `values`, its index within its row."""
        return np.arange(self.edges[-1]) - self.edges[self.row_numbers]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        """The rank that a padded array of these rows would have."""
        return self.values.ndim + 1

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def with_values(self, values: NDArray[Any]) -> Ragged:
        return Ragged(values, self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter(np.split(self.values, self.edges[1:-1]) if len(self) else [])

    def __getitem__(self, rows: slice | NDArray[Any]) -> Ragged:
        """Selects rows by a slice, an array of row numbers or a mask."""
        lengths, starts = self.lengths[rows], self.edges[:-1][rows]
        if isinstance(rows, slice) and rows.step is None and len(starts):
            return Ragged(self.values[starts[0] : starts[0] + lengths.sum()], lengths)
        shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        return Ragged(self.values[np.arange(len(shifts)) + shifts], lengths)


# The functions below accept rows in any form: an array, a `Ragged` or a list of arrays.


def mapped(function: Callable[[NDArray[Any]], NDArray[Any]], rows: Any) -> Any:
    """Applies a position-wise `function` to the rows, and keeps their form."""
    if isinstance(rows, Ragged):
        return rows.with_values(function(rows.values))
    return list(map(function, rows)) if isinstance(rows, list) else function(rows)


def joined(parts: Sequence[Any]) -> Any:
    """Concatenates the rows of all the parts."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        return list(chain(*parts))
    if any(isinstance(part, Ragged) or part.shape[1:] != parts[0].shape[1:] for part in parts):
        values, lengths = zip(*((x.values, x.lengths) for x in map(Ragged.of, parts)), strict=True)
        return Ragged(np.concatenate(values), np.concatenate(lengths))
    return np.concatenate(parts)


def by_position(rows: Any, axes: int) -> Any:
    """Flattens the rows and their first `axes` axes into the first axis of one array."""
    if isinstance(rows, list):
        return np.concatenate([by_position(row, axes - 1) for row in rows])
    if isinstance(rows, Ragged):
        return by_position(rows.values, axes - 1)
    return rows.reshape(-1, *rows.shape[1 + axes :]) if axes else rows


def by_row(values: NDArray[Any], like: Any, axes: int) -> Any:
    """Groups `values` into rows again, undoing `by_position(like, axes)`."""
    if not isinstance(like, Ragged | list):
        return values.reshape(*like.shape[: 1 + axes], *values.shape[1:]) if axes else values
    shapes = [row.shape[:axes] for row in like]
    parts = np.split(values, np.cumsum([prod(shape) for shape in shapes])[:-1])
    return [x.reshape(*shape, *values.shape[1:]) for x, shape in zip(parts, shapes, strict=True)]


def as_given(rows: Any) -> Any:
    """The rows in a form that users know: an array, or a list of arrays."""
    return list(rows) if isinstance(rows, Ragged) else rows
