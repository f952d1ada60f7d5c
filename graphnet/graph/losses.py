"""What each loss reads, and what the data must supply for it."""

from collections.abc import Iterator
from typing import NamedTuple

from graphnet.errors import PluginError, SpecError
from graphnet.graph.topology import Topology
from graphnet.graph.tracing import Trace
from graphnet.ir import Dims, Tensor, apply, describe
from graphnet.plugin import Loss, blamed_on, lookup
from graphnet.spec import LossSpec, Node, Problem
from graphnet.spec.messages import sentence

RESHAPING = ("identity", "linear", "reshape", "flatten")
_LOGIT_LOSSES = ("binary_cross_entropy", "cross_entropy")
_MOVING = (*RESHAPING, "concat", "slice", "transpose", "dropout")


class Target(NamedTuple):
    """One of the targets that `y` supplies."""

    node: str  # the node that is compared with it
    dims: Dims
    task: str  # see `Loss.task`


def loss_operand(graph: Topology, trace: Trace, loss: LossSpec) -> Tensor:
    """The loss's input, or the logits behind it if the loss applies that activation itself."""
    value, node = trace.values[loss.input], maker_of(graph, loss.input)
    if last_op(node) not in loss.plugin.takes_logits_of:
        return value
    logits = trace.before_activation[node.name] if node.activation else trace.values[node.inputs[0]]
    return logits.with_dims(value.dims)


def maker_of(graph: Topology, name: str) -> Node:
    """The node that computed a value, behind any that only reshape it."""
    node = graph[name]
    while node.op in RESHAPING and not node.activation and node.inputs[0] not in graph.inputs:
        node = graph[node.inputs[0]]
    return node


def last_op(node: Node) -> str:
    """The name of the last op that a node applies: its activation, or else its own op."""
    return (node.activation_plugin or node.plugin).registered_as


def ensemble_of(graph: Topology, loss: LossSpec) -> Node | None:
    """The `ensemble_mean` that the loss reads, if the loss can be taken of each member instead."""
    node = graph[loss.input]
    is_plain = not node.activation or last_op(node) in loss.plugin.takes_logits_of
    return node if node.op == "ensemble_mean" and is_plain else None


def cross_validated(graph: Topology) -> dict[str, list[LossSpec]]:
    """The ensembles whose members hold rows out, each with the losses that judge it."""
    return {
        node.name: [loss for loss in graph.losses if ensemble_of(graph, loss) is node]
        for node in graph.nodes
        if node.op == "ensemble_mean" and node.options.get("cross_validate")
    }


def data_targets(graph: Topology, trace: Trace) -> dict[str, Target]:
    """The targets that the data must supply, by name."""
    targets: dict[str, Target] = {}
    for loss in graph.losses:
        if not (graph.takes_target_from_graph(loss) or loss.plugin.task == "penalty"):
            dims = trace.values[loss.input].dims
            targets.setdefault(loss.target, Target(loss.input, dims, loss.plugin.task))
    return targets


def loss_problems(graph: Topology, trace: Trace) -> Iterator[Problem]:
    """The ways in which the losses do not fit their inputs and targets."""
    targets = data_targets(graph, trace)
    for place, loss in enumerate(graph.losses):
        if message := _target_fault(graph, trace, loss, targets):
            yield graph.loss_problem(place, message, "target")
        elif message := _input_fault(graph, trace, loss):
            yield graph.loss_problem(place, message)
    for name, losses in cross_validated(graph).items():
        if graph.losses and not losses:
            message = "needs a loss that reads this node, with no activation in between."
            yield graph.problem(name, message, "cross_validate")


def _target_fault(
    graph: Topology, trace: Trace, loss: LossSpec, targets: dict[str, Target]
) -> str | None:
    dims = trace.values[loss.input].dims
    if loss.plugin.task == "penalty":
        return None if loss.target == loss.input else f"{loss.op!r} has no target. Leave it out."
    if graph.takes_target_from_graph(loss):
        if loss.target in targets:
            return f"{loss.target!r} is a node and also a key of y. Give that key another name."
        if (found := trace.values[loss.target].dims) != dims:
            shapes = f"{loss.input!r} is {describe(dims)}, but {loss.target!r} is {describe(found)}"
            return f"{shapes}. A prediction and its target need the same shape."
    elif (first := targets[loss.target]) != Target(first.node, dims, loss.plugin.task):
        return (
            f"{loss.target!r} must hold {loss.plugin.task} of shape {describe(dims)} here, but "
            f"{first.task} of shape {describe(first.dims)} for another loss. Use two targets."
        )
    return None


def _input_fault(graph: Topology, trace: Trace, loss: LossSpec) -> str | None:
    node, maker = graph[loss.input], maker_of(graph, loss.input)
    plugin, last, operand = loss.plugin, last_op(maker), loss_operand(graph, trace, loss)
    if plugin.task == "classes" and operand.dims[-1:] in ((), (1,)):
        return (
            f"{loss.op!r} needs a value for each class, but {node.name!r} is "
            f"{describe(operand.dims)}. Give it a unit a class, or use 'binary_cross_entropy'."
        )
    keeps_classes = trace.values[maker.name].dims[-1:] == operand.dims[-1:]
    if plugin.task == "classes" and last in plugin.takes_logits_of and not keeps_classes:
        return (
            f"{loss.op!r} needs the classes on the last axis, but {node.name!r} has reshaped "
            f"those of the {last} in {maker.name!r}. Reshape before that, or not at all."
        )
    if plugin.takes_logits_of and last not in plugin.takes_logits_of:
        losses = {name: lookup(Loss, name) for name in (*_LOGIT_LOSSES, loss.op)}
        for op in _ops_behind(graph, node):
            fits = [name for name, each in losses.items() if op in each.takes_logits_of]
            if fits:
                other = "apply it last" if loss.op in fits else f"use {fits[0]!r}"
                return (
                    f"{loss.op!r} needs logits, but {node.name!r} has been through {op!r}. "
                    f"Remove that, or {other}."
                )
    try:
        _try_forward(plugin, operand)
    except SpecError as error:
        return f"{sentence(str(error))} It reads {node.name!r} {describe(operand.shape)}."
    return None


def _ops_behind(graph: Topology, node: Node) -> Iterator[str]:
    """The ops that computed a node's values, looking through nodes that only move them."""
    reached = {node.name}
    for each in reversed(graph.nodes):
        if each.name in reached and each.op in _MOVING and not each.activation:
            reached.update(each.inputs)
        elif each.name in reached:
            yield last_op(each)


def _try_forward(loss: Loss, prediction: Tensor) -> None:
    culprit = f"loss {loss.registered_as!r}"
    target = apply("input", name="target", dims=prediction.dims, batched=True)
    with blamed_on(culprit):
        value: object = loss.forward(prediction, target)
    if not (isinstance(value, Tensor) and value.batched):
        raise PluginError(f"{culprit} must return a Tensor that keeps the rows, not {value!r}")
