"""Goes through a data set in pieces, so that memory does not grow with the data."""

from collections.abc import Iterator, Sequence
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


def moments_of(model: gn.Model, data: gn.Dataset, nodes: Sequence[str]) -> dict[str, gn.Moments]:
    """For each of `nodes`, the moments of its channels over all rows and positions of `data`."""
    moments = {node: gn.Moments() for node in nodes}
    for _, piece in activations_in_pieces(model, data, nodes, np.arange(data.rows)):
        for node, rows in piece.items():
            values = end_to_end(rows)
            moments[node].add(values.reshape(-1, values.shape[-1]).astype(np.float64))
    return moments
