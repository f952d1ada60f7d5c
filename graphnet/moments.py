"""The mean and variance of data that arrives a chunk at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import DataError


class Moments:
    """The running weighted mean and scatter of each column, by Chan's pairwise update.

    Each chunk is centred before it is squared, so a mean far from zero costs no precision.

    Args:
        full: Whether `scatter` holds the products of all pairs of columns, as a matrix.

    Attributes:
        weight: The total weight of the rows so far. Without weights, it is their number.
        mean: The weighted mean of each column.
        scatter: The weighted sum of each column's squared distances from its mean.
    """

    def __init__(self, full: bool = False):
        self._full = full
        self.weight = 0.0
        self.mean: NDArray[Any] = np.zeros(1)
        self.scatter: NDArray[Any] = np.zeros(1)

    def add(self, values: NDArray[Any], weights: NDArray[Any] | None = None) -> None:
        """Counts in a chunk of [rows, columns], with a weight for each row or else 1.

        Pass float64 values for full precision: the sums are made in the type that is given.
        """
        weights = np.ones(len(values), values.dtype) if weights is None else weights
        if not (weight := float(weights.sum())):
            return
        # Measured from the first row, the mean of a constant column is exact.
        mean = values[0] + weights @ (values - values[0]) / weight
        scatter = self._scatter_of(values - mean, weights)
        if self.weight:
            shift, share = mean - self.mean, weight / (self.weight + weight)
            scatter += self.scatter + self._scatter_of(shift[None], np.array([self.weight * share]))
            mean = self.mean + shift * share
        self.weight, self.mean, self.scatter = self.weight + weight, mean, scatter

    @property
    def variance(self) -> NDArray[Any]:
        """The unbiased variance, for weights that count rows. It needs two rows or more."""
        if self.weight <= 1:
            raise DataError("a variance needs at least two rows of data.")
        return np.asarray(self.scatter / (self.weight - 1))

    def _scatter_of(self, distances: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
        if not self._full:
            return np.asarray(weights @ np.square(distances))
        scaled = distances * np.sqrt(weights)[:, None]
        return np.asarray(scaled.T @ scaled)
