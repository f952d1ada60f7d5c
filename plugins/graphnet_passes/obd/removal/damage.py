"""What removing each unit adds to the loss, once the layers that read it have been refitted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

import graphnet as gn
from graphnet_passes.obd.removal.regression import Regression
from graphnet_passes.statistics import Array, Values


class Damage:
    """It follows each removal: of two units that are alike only the first is cheap.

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
        for regression in regressions:
            if regression.weight in saliency:
                name = regression.weight
                residuals = _Residuals(regression, weights[name], saliency[name])
                for unit in residuals.by_unit:
                    self._readers[unit].append(residuals)
        self._renew(list(self._readers))

    def remove(self, unit: int) -> None:
        for residuals in self._readers.pop(unit, []):
            residuals.remove(unit)
            self._renew(list(residuals.by_unit))

    def _renew(self, units: list[int]) -> None:
        self.by_unit[units] = [
            sum(each.by_unit[unit] for each in self._readers[unit]) for unit in units
        ]


class _Residuals:
    """For each unit that one regression reads: the part of its saliency that no refit makes up.

    With P the inverse of the correlations and W the weights, losing the inputs u leaves the squared
    error tr(Wᵤᵀ Pᵤᵤ⁻¹ Wᵤ), as in Optimal Brain Surgeon. Saliency sets the price of such error.
    """

    def __init__(self, regression: Regression, weight: Array, saliency: Array):
        spread, correlations = regression.normalised
        weights = weight.take(regression.cells).astype(np.float64)
        self._weights = weights * spread[:, None]
        self._inverse = np.linalg.inv(correlations)
        units = np.unique(regression.units[regression.units >= 0]).tolist()
        self._inputs = {unit: np.flatnonzero(regression.units == unit) for unit in units}
        errors = regression.mean_square * (weights**2).sum(1)  # if weights went one by one
        rises = saliency.take(regression.cells).sum(1)
        self._prices = {
            unit: rises[inputs].sum() / (errors[inputs].sum() or np.inf)
            for unit, inputs in self._inputs.items()
        }
        self.by_unit = self._assess()

    def remove(self, unit: int) -> None:
        inputs = self._inputs.pop(unit)
        rows = self._inverse[inputs]
        shares = np.linalg.solve(rows[:, inputs], rows).T
        self._weights -= shares @ self._weights[inputs]
        self._inverse -= shares @ rows
        self.by_unit = self._assess()

    def _assess(self) -> dict[int, float]:
        by_size = defaultdict(list)
        for unit, inputs in self._inputs.items():
            by_size[len(inputs)].append(unit)
        found: dict[int, float] = {}
        for units in by_size.values():
            inputs = np.array([self._inputs[unit] for unit in units])
            weights = self._weights[inputs]
            blocks = self._inverse[inputs[:, :, None], inputs[:, None, :]]
            errors = (np.linalg.inv(blocks) * (weights @ weights.swapaxes(1, 2))).sum((1, 2))
            found |= {unit: self._prices[unit] * e for unit, e in zip(units, errors, strict=True)}
        return found


def summed(units: gn.UnitMap, by_array: Values) -> Array:
    """For each unit, the sum over the entries that go with it."""
    sums = np.zeros(units.count + 1)  # The last is for -1, which is no unit.
    for name, values in by_array.items():
        for axis, owners in enumerate(units.along(name)):
            np.add.at(sums, owners, np.moveaxis(values, axis, 0).reshape(len(owners), -1).sum(1))
    return sums[:-1]
