"""A model's outputs in the user's terms: numbers in their units, probabilities and labels."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset, Label
from graphnet.errors import SpecError, suggest
from graphnet.ir.ragged import by_row
from graphnet.runtime import on_host
from graphnet.state.heads import Head
from graphnet.state.inference import node_values
from graphnet.state.model_state import ModelState
from graphnet.state.predictor import Predictor


@dataclass(frozen=True)
class Answer:
    """What one `Head` of a model predicts for some rows. `model.answers(data)` gives these.

    If the head has a named axis, each of its positions counts as a row here, and `by_row` groups
    them.
    """

    head: Head
    values: NDArray[Any]  # the node's values, in the target's units if that was standardised
    # The targets, as numbers or class numbers; None if the data had none.
    truth: NDArray[Any] | None
    classes: list[Label]  # the label of each class number; empty if the head predicts numbers
    positive: int  # with two classes, the one that precision and recall are about
    rows: Any = None  # the node's values with their named axes, which `by_row` follows

    def by_row(self, values: NDArray[Any]) -> Any:
        """Groups `values`, which has an entry for each named position, into the data's rows."""
        return by_row(values, self.rows, len(self.head.positions))

    @property
    def probabilities(self) -> NDArray[Any]:
        """An array [rows, classes]. For a multi-label head, the probability of each yes."""
        return self.head.probabilities(self.values)

    def class_numbers(self, threshold: float | None = None) -> NDArray[np.int64]:
        """The number of each row's likeliest class.

        With a `threshold`, which needs two classes, a row gets the positive class if that is at
        least so likely, and the other class if not.
        """
        likeliest = self.head.class_numbers(self.values)
        if threshold is None:
            return likeliest
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise SpecError(f"threshold must be a probability from 0 to 1, not {threshold!r}.")
        if len(self.classes) != 2:
            raise SpecError(
                f"a threshold parts two classes, but {self.head.node!r} has {len(self.classes)}."
            )
        chances = self.head.chance_of(self.positive, self.values)
        return np.where(chances >= threshold, self.positive, 1 - self.positive)

    def labels(self, threshold: float | None = None) -> NDArray[Any]:
        """As `class_numbers`, but with each class's label from the training data."""
        return np.array(self.classes)[self.class_numbers(threshold)]


def answers(model: ModelState, data: Dataset, heads: list[Head]) -> list[Answer]:
    """Runs the model on `data`, and returns an answer for each of `heads`."""
    nodes = tuple(dict.fromkeys(head.node for head in heads))
    values = node_values(model, data, nodes)
    has_truth = bool(model.graph.losses) and bool(data.targets or not model.graph.targets)
    truths = true_values(model, data, heads) if has_truth else {}
    return [_answer(model, head, values[head.node], truths.get(head)) for head in heads]


def class_answers(predictor: Predictor, data: Dataset) -> dict[str, Answer]:
    """The answers of the heads that have classes, by node. They have no `truth`."""
    model = predictor.model
    heads = [head for head in model.heads if head.classifies]
    if not heads:
        raise SpecError(
            "this model's loss is for numbers, so it has no classes. Use predict, or a loss "
            "such as cross_entropy."
        )
    values = predictor.node_values(data, tuple({head.node: None for head in heads}))
    return {head.node: _answer(model, head, values[head.node]) for head in heads}


def _answer(model: ModelState, head: Head, rows: Any, truth: NDArray[Any] | None = None) -> Answer:
    values = on_host(head.by_position(rows))
    if head.classifies:
        return Answer(head, values, truth, model.classes(head), positive_class(model, head), rows)
    return Answer(head, in_units(model, head, values), truth, [], 1, rows)


def true_values(model: ModelState, data: Dataset, heads: list[Head]) -> dict[Head, NDArray[Any]]:
    """Each head's targets, from the data or the graph, as class numbers or in their units."""
    in_graph = tuple({head.target: 0 for head in heads if head.target not in model.graph.targets})
    targets = data.targets | (node_values(model, data, in_graph) if in_graph else {})
    given = {head: on_host(head.by_position(targets[head.target])) for head in heads}
    return {
        head: head.true_classes(y) if head.classifies else in_units(model, head, y)
        for head, y in given.items()
    }


def in_units(model: ModelState, head: Head, values: NDArray[Any]) -> NDArray[Any]:
    """Undoes the standardisation of the head's target, if it has one."""
    encoding = model.preprocessor.encoding
    return encoding.in_units(head.target, values) if encoding else values


def positive_class(model: ModelState, head: Head) -> int:
    """The number of the class that the spec's `data.positive` names. By default it is 1."""
    wanted = model.spec.data.positive if model.spec.data else None
    if wanted is None or not head.classifies or head.is_multi_label:
        return 1
    classes = model.classes(head)
    # The command line gives every label as text.
    matches = [at for at, label in enumerate(classes) if wanted in (label, str(label))]
    if len(classes) == 2 and matches:
        return matches[0]
    if any(wanted in model.classes(each) for each in model.heads if each is not head):
        return 1
    if len(classes) != 2:
        raise SpecError(f"data.positive is for two classes, but there are {len(classes)}.")
    advice = suggest(str(wanted), list(map(str, classes)))
    raise SpecError(f"data.positive is {wanted!r}, but there is no such class. {advice}")
