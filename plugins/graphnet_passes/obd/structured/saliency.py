"""What removing each unit adds to the loss, once the layers that read it have been refitted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import graphnet as gn
from graphnet_passes.obd.structured.least_squares import Regression
from graphnet_passes.statistics import Array, Values


class UnitSaliency:
    """`by_unit` follows each removal: of two units that are alike only the first is cheap.

    A unit that no regression reads has the plain sum of its weights' saliencies.
    """

    def __init__(
        self,
        units: gn.UnitMap,
        saliency: Values,
        weights: Mapping[str, Array],
        regressions: Sequence[Regression],
    ):
        self.by_unit = summed(units, saliency)
        self._readers: defaultdict[int, list[_Residuals]] = defaultdict(list)
        readers = [
            _Residuals(regression, weights[regression.weight], saliency[regression.weight])
            for regression in regressions
            if regression.weight in saliency
        ]
        for reader in readers:
            self.by_unit[reader.units] = 0
            for unit in reader.units.tolist():
                self._readers[unit].append(reader)
        for reader in readers:
            self.by_unit[reader.units] += reader.rises

    def remove(self, unit: int) -> None:
        for reader in self._readers.pop(unit, []):
            self.by_unit[reader.units] -= reader.rises
            reader.remove(unit)
            self.by_unit[reader.units] += reader.rises


@dataclass
class _Group:
    """The units that fill equally many inputs of a regression, and so are assessed together."""

    places: Array  # in `_Residuals.units`
    inputs: Array  # [units, size]
    blocks: Array  # [units, size, size], from the diagonal of the inverse


class _Residuals:
    """For each unit that one regression reads: the part of its saliency that no refit makes up.

    With P the inverse of the correlations and W the weights, losing the inputs u leaves the squared
    error tr(Wᵤᵀ Pᵤᵤ⁻¹ Wᵤ), as in Optimal Brain Surgeon. Saliency sets the price of such error.

    A removal changes all of P, but only the diagonal blocks and the next unit's rows are ever
    read. So the changes are kept as the two factors of a product, and P itself is never rewritten.
    """

    def __init__(self, regression: Regression, weight: Array, saliency: Array):
        spread, correlations = regression.normalised
        weights = weight.take(regression.cells).astype(np.float64)
        self._weights = weights * spread[:, None]
        self._inverse = np.linalg.inv(correlations)
        self._shares, self._rows = np.empty_like(correlations), np.empty_like(correlations)
        self._removed_inputs = 0

        self._owners = regression.units
        self.units = np.unique(self._owners[self._owners >= 0])
        inputs = [np.flatnonzero(self._owners == unit) for unit in self.units]
        errors = regression.mean_square * (weights**2).sum(1)  # if weights went one by one
        rises = saliency.take(regression.cells).sum(1)
        self._prices = np.array(
            [rises[own].sum() / (errors[own].sum() or np.inf) for own in inputs]
        )
        sizes, self._groups = np.array(list(map(len, inputs))), []
        for size in np.unique(sizes):
            places = np.flatnonzero(sizes == size)
            own = np.array([inputs[place] for place in places])
            self._groups.append(_Group(places, own, self._inverse[own[..., None], own[:, None]]))
        self.rises = self._assess()

    def remove(self, unit: int) -> None:
        inputs, done = np.flatnonzero(self._owners == unit), self._removed_inputs
        rows = self._inverse[inputs] - self._shares[:done, inputs].T @ self._rows[:done]
        shares = np.linalg.inv(rows[:, inputs]) @ rows
        self._removed_inputs += len(inputs)
        self._shares[done : self._removed_inputs] = shares
        self._rows[done : self._removed_inputs] = rows
        self._weights -= np.dot(shares.T, self._weights[inputs])
        for group in self._groups:
            stays = self.units[group.places] != unit
            group.places, group.inputs = group.places[stays], group.inputs[stays]
            change = np.einsum("kui,kuj->uij", shares[:, group.inputs], rows[:, group.inputs])
            group.blocks = group.blocks[stays] - change
        self.rises = self._assess()

    def _assess(self) -> Array:
        errors = np.zeros(len(self.units))
        for group in self._groups:
            if group.inputs.shape[1] == 1:  # The usual case, for which LAPACK's calls are slow.
                squares = np.einsum("io,io->i", self._weights, self._weights)
                errors[group.places] = squares[group.inputs[:, 0]] / group.blocks[:, 0, 0]
            else:
                weights = self._weights[group.inputs]
                products = np.linalg.inv(group.blocks) * (weights @ weights.swapaxes(1, 2))
                errors[group.places] = products.sum((1, 2))
        return np.asarray(self._prices * errors)


def summed(units: gn.UnitMap, by_array: Values) -> Array:
    """For each unit, the sum over the entries that go with it."""
    sums = np.zeros(units.count + 1)  # The last is for -1, which is no unit.
    for name, values in by_array.items():
        for axis, owners in enumerate(units.along(name)):
            np.add.at(sums, owners, np.moveaxis(values, axis, 0).reshape(len(owners), -1).sum(1))
    return sums[:-1]
