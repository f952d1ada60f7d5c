"""Interprets the values that a loss reads, as probabilities and classes."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.errors import DataError
from graphnet.graph import Graph
from graphnet.graph.losses import last_op, maker_of
from graphnet.ir import Dims, is_named
from graphnet.ir.ragged import by_position
from graphnet.ir.sizes import value_of

_ONE_VALUE = ((), (1,))
_ZERO_TO_ONE = ("sigmoid", "threshold")  # ops whose value is a probability already


@dataclass(frozen=True)
class Head:
    """A node that predicts a target, and how to interpret its values. See `model.heads`.

    `node` and `target` are names, and `task` is "numbers", "classes", "binary" or "margin". A
    multi-label head answers several yes-or-no questions for each row.

    The methods take NumPy arrays in which each position of a named axis is a row of its own.
    """

    node: str
    target: str
    dims: Dims  # the shape of one prediction, which follows the `positions`
    task: str
    last_op: str  # the node's activation, or else its op
    positions: Dims = ()  # the node's axes up to the last that is named

    def by_position(self, rows: Any) -> NDArray[Any]:
        """Flattens the node's values, or the target, into the form that the other methods take."""
        flat: NDArray[Any] = by_position(rows, len(self.positions))
        return flat

    def weights_by_position(self, data: Dataset) -> NDArray[np.float64]:
        """The row weights of `data`, repeated for each position. They are 1 if it has none."""
        weights = np.ones(data.rows) if data.row_weights is None else data.row_weights
        return np.repeat(weights.astype(np.float64), value_of(prod(self.positions), data.sizes))

    @property
    def classifies(self) -> bool:
        """Whether it predicts classes, and not numbers."""
        return self.task != "numbers"

    @property
    def is_multi_label(self) -> bool:
        """Whether each of its values answers a yes-or-no question of its own."""
        return self.task != "classes" and self.dims not in _ONE_VALUE

    @property
    def kind_of_scores(self) -> str:
        """What a classifier's values are: "probabilities", or the "logits" of those."""
        is_direct = self.last_op == "softmax" if self.task == "classes" else self._is_probability
        return "probabilities" if is_direct else "logits"

    def probabilities(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each class's probability, as [rows, classes]. If multi-label, that of each yes."""
        if self.task == "classes":
            return self._over_classes(values)
        yes = values if self._is_probability else _sigmoid(values)
        if self.is_multi_label:
            return yes
        no = 1 - values if self._is_probability else _sigmoid(-values)
        return np.column_stack([no, yes])

    def chance_of(self, number: int, values: NDArray[Any]) -> NDArray[Any]:
        """The probability of class `number`, out of two. If multi-label, that of each yes."""
        chances = self.probabilities(values)
        return chances if self.is_multi_label else chances[..., number]

    def true_classes(self, target: NDArray[Any]) -> NDArray[np.int64]:
        """Turns a target into class numbers, in the shape that `likeliest` gives."""
        if self.task == "classes":
            is_one_hot = target.ndim > len(self.dims)
            return (target.argmax(axis=-1) if is_one_hot else target).astype(np.int64)
        yes = (target > (0.5 if self.task == "binary" else 0)).astype(np.int64)
        return yes.reshape(len(yes), *(self.dims if self.is_multi_label else ()))

    def class_totals(self, truth: NDArray[np.int64], weights: NDArray[Any] | None) -> NDArray[Any]:
        """Sums the row weights of each class in `truth`. If multi-label, that gives [2, *dims]."""
        weights = np.ones(len(truth)) if weights is None else weights.astype(np.float64)
        if self.task != "classes":
            return np.stack([np.tensordot(weights, truth == number, 1) for number in (0, 1)])
        each = np.repeat(weights, truth.size // len(truth))  # for each position of a row
        return np.bincount(truth.ravel(), each, self.dims[-1])

    def class_numbers(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """The likeliest class of each row. Raises a DataError if a row's values hold a NaN."""
        numbers = self.likeliest(values)
        if (undecided := np.nonzero(numbers < 0)[0]).size:
            raise DataError(
                f"row {undecided[0]} has no class, since {self.node!r} gives NaN for it. Look for "
                "inputs that are missing or very large."
            )
        return numbers

    def likeliest(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """The likeliest class of each row, or -1 if the row's values hold a NaN."""
        if self.task == "classes":
            return np.where(np.isnan(values).any(axis=-1), -1, values.argmax(axis=-1))
        yes = np.where(np.isnan(values), -1, values > (0.5 if self._is_probability else 0))
        return yes if self.is_multi_label else yes.reshape(len(yes))

    @property
    def _is_probability(self) -> bool:
        return self.last_op in _ZERO_TO_ONE

    def _over_classes(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.last_op == "softmax":
            return values
        powers = np.exp(values - values.max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def find_heads(graph: Graph) -> list[Head]:
    """A head for each loss that has a target. With no loss, each output is a classifier's head."""
    of_losses = [
        (str(loss.input), str(loss.target), loss.plugin.task)
        for loss in graph.losses
        if loss.plugin.task != "penalty"
    ]
    of_outputs = [(name, name, _likely_task(graph, name)) for name in graph.outputs]
    return [
        _head(graph, node, target, task)
        for node, target, task in dict.fromkeys(of_losses if graph.losses else of_outputs)
    ]


def _head(graph: Graph, node: str, target: str, task: str) -> Head:
    positions, dims = _split_at_positions(graph.shapes[node])
    return Head(node, target, dims, task, last_op(maker_of(graph, node)), positions)


def _split_at_positions(dims: Dims) -> tuple[Dims, Dims]:
    """The axes up to the last that is named, and those after it."""
    cut = max((axis + 1 for axis, size in enumerate(dims) if is_named([size])), default=0)
    return dims[:cut], dims[cut:]


def _likely_task(graph: Graph, node: str) -> str:
    is_probability = last_op(maker_of(graph, node)) in _ZERO_TO_ONE
    _, dims = _split_at_positions(graph.shapes[node])
    return "binary" if is_probability or dims in _ONE_VALUE else "classes"


def _sigmoid(x: NDArray[Any]) -> NDArray[Any]:
    small = np.exp(-np.abs(x))  # It cannot overflow.
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))
