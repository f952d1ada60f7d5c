"""Rows of different lengths, as data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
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
