"""Turns a loss's `"class_weight": "balanced"` into numbers, from the training data."""

import numpy as np

from graphnet.data import Dataset
from graphnet.errors import DataError, SpecError
from graphnet.graph import Graph
from graphnet.spec import LossSpec
from graphnet.state.model_state import ModelState


def with_class_weights(model: ModelState, data: Dataset) -> Graph | None:
    """The graph with numbers in place of "balanced"; None if no loss says that."""
    if not lacks_class_weights(model.graph):
        return None
    losses = tuple(
        loss.replace(class_weight=_balanced(model, loss, data)) if _is_balanced(loss) else loss
        for loss in model.graph.losses
    )
    is_listed = isinstance(model.spec.loss, tuple)
    return Graph(model.spec.replace(loss=losses if is_listed else losses[0]))


def lacks_class_weights(graph: Graph) -> bool:
    """Whether a loss still says "balanced", and so cannot be trained yet."""
    return any(map(_is_balanced, graph.losses))


def no_class_weights() -> DataError:
    return DataError(
        '"class_weight": "balanced" needs all the labels, which a step or a stream lacks. '
        "Call fit on the whole data first, if only with epochs=0, or give the weights."
    )


def _is_balanced(loss: LossSpec) -> bool:
    return loss.options.get("class_weight") == "balanced"


def _balanced(model: ModelState, loss: LossSpec, data: Dataset) -> list[float]:
    """As in scikit-learn, each class that occurs gets an equal share of the total weight."""
    if loss.target not in data.targets:
        raise SpecError(f'"balanced" needs a target from the data, and not {loss.target!r}.')
    head = next(x for x in model.heads if (x.node, x.target) == (loss.input, loss.target))
    truth = head.true_classes(head.by_position(data.targets[head.target]))
    counts = head.class_totals(truth, head.weights_by_position(data))
    counts = counts.reshape(len(counts), -1).sum(axis=1)  # Multi-label outputs count together.
    present = counts > 0
    weights = np.ones(len(counts))
    weights[present] = counts.sum() / (present.sum() * counts[present])
    return list(map(float, weights))
