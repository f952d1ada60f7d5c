"""Goes through a data set in pieces, so that memory does not grow with the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import graphnet as gn

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = dict[str, Array]

_VALUES_AT_ONCE = 2**23


def activations_in_pieces(
    model: gn.Model, data: gn.Dataset, nodes: Sequence[str], order: NDArray[np.int64]
) -> Iterator[tuple[Array, Values]]:
    """The rows in `order`, in pieces of nearly equal size, each with the values of `nodes`."""
    shapes = model.layers.shapes
    rows_at_once = max(_VALUES_AT_ONCE // sum(prod(data.longest(shapes[x])) for x in nodes), 4)
    for rows in np.array_split(order, ceil(len(order) / rows_at_once)):
        yield rows, model.activations(data.take(rows), nodes)


def end_to_end(values: Array | list[Array]) -> Array:
    """Rows of different lengths become one array of all their positions."""
    return np.concatenate(values) if isinstance(values, list) else values


@dataclass
class Moments:
    """Of each channel. Pieces are centred before they are squared, and then merged."""

    count: int = 0
    mean: NDArray[np.float64] | float = 0.0
    squares: NDArray[np.float64] | float = 0.0

    def add(self, values: Array | list[Array]) -> None:
        values = end_to_end(values)
        columns = values.reshape(-1, values.shape[-1]).astype(np.float64)
        shift = columns.mean(0) - self.mean
        share = len(columns) / (self.count + len(columns))
        self.squares += columns.var(0) * len(columns) + shift**2 * self.count * share
        self.mean += shift * share
        self.count += len(columns)

    @property
    def variance(self) -> NDArray[np.float64] | float:
        """Unbiased, as batch norm stores it."""
        if self.count < 2:
            raise gn.DataError("a variance needs at least two rows of data.")
        return self.squares / (self.count - 1)


def moments_of(model: gn.Model, data: gn.Dataset, nodes: Sequence[str]) -> dict[str, Moments]:
    moments = {node: Moments() for node in nodes}
    for _, piece in activations_in_pieces(model, data, nodes, np.arange(data.rows)):
        for node, values in piece.items():
            moments[node].add(values)
    return moments
