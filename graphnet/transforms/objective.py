"""Builds a graph's losses as tensors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from graphnet import math
from graphnet.graph import Graph, Trace, loss_operand
from graphnet.graph.losses import cross_validated, ensemble_of
from graphnet.ir import Dims, Size, Tensor, apply, attributed_to, constant, is_named
from graphnet.plugin import Loss, blamed_on
from graphnet.spec import LossSpec

LOSS = "(loss)"  # the origin of tensors that belong to no node


class BatchFormat(NamedTuple):
    """The form in which a batch gives its targets and weights. Each form has its own program."""

    labels: frozenset[str] = frozenset()  # the targets that are class numbers
    row_weights: bool = False
    folds: bool = False  # whether each row has a fold, for an ensemble that cross-validates


@dataclass(frozen=True)
class LossTerm:
    """One loss. It adds Σ values · weight / values.count() to the objective."""

    loss: Loss
    prediction: Tensor
    target: Tensor
    values: Tensor
    weight: Tensor

    @property
    def count_in_data_set(self) -> Tensor:
        """What `values.count()` would be if each row had the data set's mean length."""
        if not isinstance(size := self.values.row_size, Size):
            return self.values.count()
        mean = apply("input", name=f"mean/{size}", dims=(), batched=True, mean_of=size)
        return mean * apply("runtime", name="global_rows")


def loss_terms(graph: Graph, trace: Trace, batch_format: BatchFormat) -> list[LossTerm]:
    with attributed_to(LOSS):
        return [_term(graph, trace, batch_format, loss) for loss in graph.losses]


def mean_loss(terms: list[LossTerm]) -> Tensor:
    """The objective of one batch."""
    with attributed_to(LOSS):
        return sum(((term.values * term.weight).mean() for term in terms), constant(0))


def share_of_mean_loss(terms: list[LossTerm]) -> Tensor:
    """Like `mean_loss`, for one chunk of a data set.

    A mean over positions is divided by the data set's mean length, and not by the chunk's. So the
    chunks' losses, weighted by their rows, add up to the loss of the whole set.
    """
    with attributed_to(LOSS):
        shares = (
            (x.values * (x.weight / x.count_in_data_set)).sum()
            if is_named(x.values.dims)
            else (x.values * x.weight).mean()
            for x in terms
        )
        return sum(shares, constant(0))


def holds_out(members: int) -> Tensor:
    """For each row and member of an ensemble, whether the row is in the member's fold."""
    fold = apply("input", name="folds", dims=(), batched=True, dtype="int32")
    return math.equal(fold % members, math.arange(members))


def _term(graph: Graph, trace: Trace, batch_format: BatchFormat, spec: LossSpec) -> LossTerm:
    ensemble = ensemble_of(graph, spec)
    if not (ensemble and trace.contexts[ensemble.name].training):
        return loss_term(graph, trace, batch_format, spec, loss_operand(graph, trace, spec))
    # Each member gets its own loss. Trained through their mean, they would be one wide network.
    votes = trace.values[ensemble.inputs[0]]
    if not (batch_format.folds and ensemble.name in cross_validated(graph)):
        sources = (trace.table.source(ensemble.name, name) for name in ("temperature", "offset"))
        temperature, offset = (trace.arrays[source.full_name] for source in sources)
        return loss_term(graph, trace, batch_format, spec, votes / temperature + offset)
    # The temperature is fitted after each epoch. Training leaves it out, or members would undo it.
    term = loss_term(
        graph, trace, batch_format, spec, votes, ensemble.options.get("smoothing", 0.0)
    )
    members, *rest = term.values.dims
    shares = math.where(holds_out(members), 0, members / (members - 1))
    return replace(term, weight=term.weight * shares.with_dims((members, *[1] * len(rest))))


def loss_term(
    graph: Graph,
    trace: Trace,
    batch_format: BatchFormat,
    spec: LossSpec,
    operand: Tensor,
    smoothing: float = 0.0,
) -> LossTerm:
    """Applies a loss to `operand`: its input's value, or several such values on a first axis."""
    loss, prediction = spec.plugin, operand.astype(float).with_rows()
    target = _target(graph, trace, batch_format, str(spec.target), trace.values[spec.input].dims)
    row_weights = _input("row_weights", ()) if batch_format.row_weights else constant(1)
    if smoothing and loss.task in ("classes", "binary"):
        # Smooths toward the batch's class frequencies. Equal ones would swamp a rare class.
        weights = row_weights.with_rows()
        shares = (target * weights).sum(0) / math.maximum(weights.sum(0), 1e-30)
        target = target * (1 - smoothing) + shares * smoothing
    target = target.expanded(prediction.dims)
    if loss.task == "margin":
        target = math.where(target > 0, 1, -1)
    with blamed_on(f"loss {loss.registered_as!r}"):
        values = loss.forward(prediction, target).astype(float)
    return LossTerm(loss, prediction, target, values, row_weights * spec.weight)


def _target(graph: Graph, trace: Trace, batch_format: BatchFormat, name: str, dims: Dims) -> Tensor:
    if name not in graph.targets:
        return math.stop_gradient(trace.values[name].astype(float)).with_dims(dims)
    if name in batch_format.labels:
        return math.one_hot(_input(f"target/{name}", dims[:-1]), dims[-1])
    return _input(f"target/{name}", dims)


def _input(name: str, dims: Dims) -> Tensor:
    return apply("input", name=name, dims=dims, batched=True)
