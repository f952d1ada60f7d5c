"""Rows of different lengths, as data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The inputs that describe the rows to a program. Each is followed by the name of a size.
LENGTHS = "lengths/"  # for each row
STARTS = "starts/"  # for each row, the number of its first token
ROW_NUMBERS = "row_numbers/"  # for each token
POSITIONS = "positions/"  # for each token, within its row


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows that differ in the size of their first axis, laid end to end along it."""

    values: NDArray[Any]
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, rows: Ragged | NDArray[Any] | Sequence[NDArray[Any]]) -> Ragged:
        if isinstance(rows, Ragged):
            return rows
        if isinstance(rows, np.ndarray):
            return cls(rows.reshape(-1, *rows.shape[2:]), np.full(len(rows), rows.shape[1]))
        return cls(np.concatenate(rows), np.array([len(row) for row in rows], np.int64))

    @classmethod
    def cut_from(cls, padded: NDArray[Any], lengths: NDArray[np.int64]) -> Ragged:
        return cls(padded[np.arange(padded.shape[1]) < lengths[:, None]], lengths)

    @cached_property
    def edges(self) -> NDArray[np.int64]:
        """Where each row starts, and where the last ends."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @cached_property
    def row_numbers(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        return np.arange(self.edges[-1]) - self.edges[self.row_numbers]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        """With the rows and their first axis apart."""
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
        """Some of the rows, by a slice, an array of their numbers or a mask."""
        lengths, starts = self.lengths[rows], self.edges[:-1][rows]
        if isinstance(rows, slice) and rows.step is None and len(starts):
            return Ragged(self.values[starts[0] : starts[0] + lengths.sum()], lengths)
        shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        return Ragged(self.values[np.arange(len(shifts)) + shifts], lengths)


# These take rows in any of their forms: an array, `Ragged`, or a list of arrays.


def mapped(function: Callable[[NDArray[Any]], NDArray[Any]], rows: Any) -> Any:
    """`function` treats each position alone."""
    if isinstance(rows, Ragged):
        return rows.with_values(function(rows.values))
    return list(map(function, rows)) if isinstance(rows, list) else function(rows)


def joined(parts: Sequence[Any]) -> Any:
    """The rows of all the parts."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        return list(chain(*parts))
    if any(isinstance(part, Ragged) or part.shape[1:] != parts[0].shape[1:] for part in parts):
        values, lengths = zip(*((x.values, x.lengths) for x in map(Ragged.of, parts)), strict=True)
        return Ragged(np.concatenate(values), np.concatenate(lengths))
    return np.concatenate(parts)


def by_position(rows: Any, axes: int) -> Any:
    """One array, whose first axis merges the rows and their first `axes` axes."""
    if isinstance(rows, list):
        return np.concatenate([by_position(row, axes - 1) for row in rows])
    if isinstance(rows, Ragged):
        return by_position(rows.values, axes - 1)
    return rows.reshape(-1, *rows.shape[1 + axes :]) if axes else rows


def by_row(values: NDArray[Any], like: Any, axes: int) -> Any:
    """Undoes `by_position(like, axes)` for other `values`, to give an array or a list."""
    if not isinstance(like, Ragged | list):
        return values.reshape(*like.shape[: 1 + axes], *values.shape[1:]) if axes else values
    shapes = [row.shape[:axes] for row in like]
    parts = np.split(values, np.cumsum([prod(shape) for shape in shapes])[:-1])
    return [x.reshape(*shape, *values.shape[1:]) for x, shape in zip(parts, shapes, strict=True)]


def as_given(rows: Any) -> Any:
    """For users: an array, or a list of arrays."""
    return list(rows) if isinstance(rows, Ragged) else rows
