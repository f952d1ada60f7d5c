"""Builds the programs that a model runs, each from a trace of its graph."""

from collections.abc import Iterable, Mapping

from graphnet.collector import collector_paused
from graphnet.graph import Graph, Trace, trace
from graphnet.ir import ROWS, Tensor, ancestors, apply, attributed_to, constant
from graphnet.math import broadcast_to, overflow_safe_scale
from graphnet.plugin import Optimizer
from graphnet.transforms.autodiff import backpropagate
from graphnet.transforms.index_checks import with_index_checks
from graphnet.transforms.objective import (
    LOSS,
    BatchFormat,
    LossTerm,
    loss_terms,
    mean_loss,
    share_of_mean_loss,
)
from graphnet.transforms.program import Program
from graphnet.transforms.update import (
    Update,
    edited_gradients,
    lookup_counts,
    penalty,
    without_pruned,
)


def lower_prediction(
    graph: Graph, nodes: Iterable[str] | None = None, before_activation: bool = False
) -> Program:
    """Gives `value/NODE` for `nodes`, by default the outputs, in inference mode."""
    traced = trace(graph, training=False)
    values = {**traced.values, **(traced.before_activation if before_activation else {})}
    results = _values(values, graph.outputs if nodes is None else nodes)
    return with_index_checks(Program(results, fixes_arrays=True), traced)


def lower_evaluation(graph: Graph, batch_format: BatchFormat) -> Program:
    """Gives the `loss`, and `value/NODE` for the outputs and the losses' inputs."""
    traced = trace(graph, training=False)
    read = [*graph.outputs, *(str(loss.input) for loss in graph.losses)]
    loss = share_of_mean_loss(loss_terms(graph, traced, batch_format))
    program = Program({"loss": loss, **_values(traced.values, read)}, fixes_arrays=True)
    return with_index_checks(program, traced)


def lower_input_gradients(graph: Graph, node: str) -> Program:
    """Gives `gradient/INPUT` of Σ node · direction, in inference mode.

    The direction is fed as if it were a target.
    """
    graph.require_floats("differentiated")
    traced = trace(graph, training=False)
    value = traced.values[node].astype(float).with_rows()
    direction = apply("input", name="target/direction", dims=value.dims, batched=True)
    leaves = ancestors(traced.values[name] for name in graph.inputs)
    inputs = {x.origin: x for x in leaves if x.op == "input"}
    found = backpropagate({value: direction}, set(inputs.values()))
    gradients = {name: found.get(x, broadcast_to(0, x.shape)) for name, x in inputs.items()}
    program = Program({}, _named("gradient", gradients), fixes_arrays=True)
    return with_index_checks(program, traced, [value])


def lower_gradients(
    graph: Graph, batch_format: BatchFormat, masked: frozenset[str], optimizer: Optimizer
) -> Program:
    """Gives the training `loss`, and `gradient/ARRAY` for each array that is trained."""
    traced, loss, _ = _training_loss(graph, batch_format, optimizer)
    gradients = without_pruned(_gradients(loss, _trainable(graph, traced)), masked)
    return with_index_checks(Program({"loss": loss}, _named("gradient", gradients)), traced)


def lower_trace(
    graph: Graph, batch_format: BatchFormat, masked: frozenset[str], optimizer: Optimizer
) -> Program:
    """Gives the training `loss`, and `value/NODE` and `gradient/NODE` for every node."""
    traced, loss, _ = _training_loss(graph, batch_format, optimizer, distinct=True)
    values = {"loss": loss, **_values(traced.values, traced.values)}
    gradients = _named("gradient", _gradients(loss, traced.values))
    return with_index_checks(Program(values, gradients), traced)


@collector_paused()
def lower_training(
    graph: Graph, batch_format: BatchFormat, masked: frozenset[str], optimizer: Optimizer
) -> Program:
    """One step: the `loss`, the guard, and each array's next value.

    `masked` names pruned arrays.
    """
    traced, loss, terms = _training_loss(graph, batch_format, optimizer)
    weights = _trainable(graph, traced)
    gradients = without_pruned(_gradients(loss, weights), masked)
    update = Update(graph, batch_format, optimizer, masked)
    means = update.accumulated(gradients, terms)
    for name, gradient in edited_gradients(graph, means, weights).items():
        is_sparse = graph.arrays[name].sparse
        uses = lookup_counts(weights[name], traced.values.values()) if is_sparse else None
        update.add(name, weights[name], gradient, uses)
    guard = _guard([*gradients.values(), loss, *traced.updates.values(), *update.estimates])
    updates = traced.updates | update.values
    program = Program({"loss": loss}, guard=guard, updates=updates, slots=update.slots)
    return with_index_checks(program, traced)


def _training_loss(
    graph: Graph, batch_format: BatchFormat, optimizer: Optimizer, distinct: bool = False
) -> tuple[Trace, Tensor, list[LossTerm]]:
    graph.require_floats()
    traced = trace(graph, training=True, distinct=distinct)
    terms = loss_terms(graph, traced, batch_format)
    loss = mean_loss(terms)
    with attributed_to(LOSS):
        weights = [
            x for name, x in _trainable(graph, traced).items() if graph.arrays[name].is_weight
        ]
        return traced, sum((penalty(weight, optimizer) for weight in weights), loss), terms


def _trainable(graph: Graph, traced: Trace) -> dict[str, Tensor]:
    trained = graph.trained_arrays
    return {name: value for name, value in traced.arrays.items() if name in trained}


def _gradients(loss: Tensor, wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    found = backpropagate({loss: constant(1)}, set(wanted.values()))
    return {
        name: found[tensor] if tensor in found else broadcast_to(0, tensor.shape)
        for name, tensor in wanted.items()
    }


def _guard(tensors: list[Tensor]) -> Tensor:
    """Is 0 if all the tensors are finite, and NaN otherwise.

    It makes the same sums as `math.norm`, so gradient clipping can reuse them.
    """
    with attributed_to("(guard)"):
        shrunken = (tensor * overflow_safe_scale() for tensor in tensors)
        return sum(((x * x).sum() for x in shrunken), constant(0)) * 0


def _values(values: Mapping[str, Tensor], nodes: Iterable[str]) -> dict[str, Tensor]:
    rows = {node: broadcast_to(values[node], (ROWS, *values[node].dims)) for node in nodes}
    return _named("value", rows)


def _named(kind: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{kind}/{name}": tensor for name, tensor in tensors.items()}
