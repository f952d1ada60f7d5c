"""What removing each unit adds to the loss, once the layers that read it have been refitted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import graphnet as gn
from graphnet_passes.obd.structured.least_squares import Regression, inverse_of
from graphnet_passes.statistics import Array, Values

_LEAST_CURVATURE = 1e-9  # as a share of the greatest


class UnitSaliency:
    """`by_unit` follows each removal: of two units that are alike only the first is cheap.

    A unit that no regression reads has the plain sum of its weights' saliencies. One that a loop
    reads has those of the loop's weights besides, since they are not refitted.
    """

    def __init__(
        self,
        units: gn.UnitMap,
        saliency: Values,
        weights: Mapping[str, Array],
        regressions: Sequence[Regression],
    ):
        readers = [
            _Residuals(each, weights, saliency)
            for each in regressions
            if each.weight in saliency or each.factors.outputs is not None
        ]
        looped = np.zeros(units.count + 1)  # The last is for -1, which is no unit.
        for name in saliency.keys() & units.recurrent_weights:
            np.add.at(looped, units.along(name)[0], saliency[name].sum(1))
        self._plain = summed(units, saliency)
        self._readers: defaultdict[int, list[_Residuals]] = defaultdict(list)
        for reader in readers:
            self._plain[reader.units] = looped[reader.units]
            for unit in reader.units.tolist():
                self._readers[unit].append(reader)
        self.by_unit = self._plain.copy()
        for reader in readers:
            self.by_unit[reader.units] += reader.rises

    def remove(self, units: Array) -> float:
        """Returns what they add to the loss together."""
        rise = float(self._plain[units].sum())
        for reader in dict.fromkeys(x for unit in units for x in self._readers.pop(unit, [])):
            self.by_unit[reader.units] -= reader.rises
            rise += reader.remove(units)
            self.by_unit[reader.units] += reader.rises
        return rise


@dataclass
class _Group:
    """The units that fill equally many inputs of a regression, and so are assessed together."""

    places: Array  # in `_Residuals.units`
    inputs: Array  # [units, size]
    blocks: Array  # [units, size, size], from the diagonal of the inverse


class _Residuals:
    """For each unit that one regression reads: the part of its saliency that no refit makes up.

    With P the inverse of the correlations and W the weights, losing the inputs u leaves the squared
    error tr(Wᵤᵀ Pᵤᵤ⁻¹ Wᵤ), as in Optimal Brain Surgeon. Where the outputs' curvature S has been
    measured, W is first multiplied by a root of S / 2, and that error is the rise in loss.
    Otherwise saliency sets its price.

    A removal changes all of P, but only the diagonal blocks and the next unit's rows are ever
    read. So the changes are kept as the two factors of a product, and P itself is never rewritten.
    """

    def __init__(self, regression: Regression, arrays: Mapping[str, Array], saliency: Values):
        spread, correlations = regression.normalised
        weights = regression.matrix(arrays)
        self._weights = weights * spread[:, None]
        self._inverse = inverse_of(correlations)
        self._shares, self._rows = np.empty_like(self._inverse), np.empty_like(self._inverse)
        self._removed_inputs = 0

        self._owners = regression.units
        self.units = np.unique(self._owners[self._owners >= 0])
        inputs = [np.flatnonzero(self._owners == unit) for unit in self.units]
        if (outputs := regression.factors.outputs) is not None:
            self._weights, self._prices = _times_root(self._weights, outputs), np.ones(len(inputs))
        else:
            errors = regression.mean_square * (weights**2).sum(1)  # if weights went one by one
            rises = regression.matrix(saliency).sum(1)
            self._prices = np.array([rises[x].sum() / (errors[x].sum() or np.inf) for x in inputs])
        self._weights = self._weights.astype(self._inverse.dtype)
        sizes, self._groups = np.array(list(map(len, inputs))), []
        for size in np.unique(sizes):
            places = np.flatnonzero(sizes == size)
            own = np.array([inputs[place] for place in places])
            self._groups.append(_Group(places, own, self._inverse[own[..., None], own[:, None]]))
        self.rises = self._assess()

    def remove(self, units: Array) -> float:
        """Returns the rise that they cause together."""
        inputs, done = np.flatnonzero(np.isin(self._owners, units)), self._removed_inputs
        rows = self._inverse[inputs] - self._shares[:done, inputs].T @ self._rows[:done]
        block, lost = np.linalg.inv(rows[:, inputs]), self._weights[inputs]
        rise = (block * (lost @ lost.T)).sum() * self._prices[np.isin(self.units, units)].mean()
        shares = block @ rows
        self._removed_inputs += len(inputs)
        self._shares[done : self._removed_inputs] = shares
        self._rows[done : self._removed_inputs] = rows
        self._weights -= np.dot(shares.T, lost)
        for group in self._groups:
            stays = ~np.isin(self.units[group.places], units)
            group.places, group.inputs = group.places[stays], group.inputs[stays]
            change = shares.T[group.inputs] @ rows.T[group.inputs].swapaxes(1, 2)
            group.blocks = group.blocks[stays] - change
        self.rises = self._assess()
        return float(rise)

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


def _times_root(weights: Array, curvature: Array) -> Array:
    """Times a root of half the curvature. Directions to which the loss is blind are left out."""
    if curvature.ndim == 1:
        return np.asarray(weights * np.sqrt(curvature / 2))
    values, vectors = np.linalg.eigh(curvature.astype(np.float64))
    seen = values > _LEAST_CURVATURE * values[-1]
    return np.asarray(weights @ (vectors[:, seen] * np.sqrt(values[seen] / 2)))


def summed(units: gn.UnitMap, by_array: Values) -> Array:
    """For each unit, the sum over the entries that go with it."""
    sums = np.zeros(units.count + 1)  # The last is for -1, which is no unit.
    for name, values in by_array.items():
        for axis, owners in enumerate(units.along(name)):
            np.add.at(sums, owners, np.moveaxis(values, axis, 0).reshape(len(owners), -1).sum(1))
    return sums[:-1]
