"""Accuracy, RMSE and R², added up a chunk of rows at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Encoding
from graphnet.state.heads import Head


class Accuracy:
    def __init__(self, head: Head):
        self._head = head
        self._right = self._weight = 0.0

    def add(self, values: NDArray[Any], target: NDArray[Any], weights: NDArray[Any]) -> None:
        predicted = self._head.likeliest(values)
        if self._head.task != "classes":
            target = target.reshape(predicted.shape) > 0.5
        elif target.shape == values.shape:
            target = target.argmax(axis=-1)
        self._right += float(weights @ _by_row(predicted == target).mean(axis=1))
        self._weight += float(weights.sum())

    def results(self) -> dict[str, float]:
        return {"accuracy": _ratio(self._right, self._weight)}


class Errors:
    """Over several outputs, R² is 1 − their total squared error / their total variation."""

    def __init__(self, unit: float = 1.0):
        self._unit = unit  # of standardised values, in the target's own units
        self._squares = self._variation = self._weight = 0.0
        self._mean = np.zeros(1)

    def add(self, values: NDArray[Any], target: NDArray[Any], weights: NDArray[Any]) -> None:
        if not (weight := float(weights.sum())):
            return
        target = _by_row(target).astype(np.float64)
        # Chan's merge of centred sums: a mean far from zero costs no precision.
        mean = target[0] + weights @ (target - target[0]) / weight
        shift, share = mean - self._mean, weight / (self._weight + weight)
        self._variation += _squares(target - mean, weights)
        self._variation += float(shift @ shift) * self._weight * share
        self._mean = self._mean + shift * share
        self._squares += _squares(_by_row(values) - target, weights)
        self._weight += weight

    def results(self) -> dict[str, float]:
        rmse = _ratio(self._squares, self._weight * len(self._mean)) ** 0.5 * self._unit
        if not self._variation:  # A constant target is either met or missed.
            return {"rmse": rmse, "r2": float(rmse == 0)}
        return {"rmse": rmse, "r2": 1 - self._squares / self._variation}


def metric_for(head: Head, encoding: Encoding | None) -> Accuracy | Errors:
    if head.classifies:
        return Accuracy(head)
    scale = encoding.scales.get(head.target) if encoding else None
    return Errors(scale[0].std if scale else 1.0)


def _by_row(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(len(array), -1)


def _squares(differences: NDArray[Any], weights: NDArray[Any]) -> float:
    return float(weights @ np.square(differences).sum(axis=1))


def _ratio(total: float, weight: float) -> float:
    return total / weight if weight else float("nan")
