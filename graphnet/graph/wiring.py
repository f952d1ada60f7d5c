"""Checks that the nodes form one acyclic graph that ends in outputs and losses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import networkx as nx

from graphnet.errors import suggest
from graphnet.graph.outline import unknown_input
from graphnet.graph.signatures import input_counts
from graphnet.spec import LossSpec, Node, Problem, Spec
from graphnet.spec.problems import refuse

if TYPE_CHECKING:
    from graphnet.graph.graph import Graph


def find_ends(
    graph: Graph, spec: Spec, final_name: Callable[[str], str]
) -> tuple[list[str], list[LossSpec]]:
    """The outputs, and the losses with `input` and `target` filled in."""
    losses = [
        loss.replace(input=final_name(loss.input), target=final_name(loss.target))
        for loss in spec.losses
    ]
    outputs = list(map(final_name, spec.outputs)) or _unread_nodes(graph, losses)
    only_output = outputs[0] if len(outputs) == 1 else ""
    losses = [loss.replace(input=loss.input or only_output) for loss in losses]
    return outputs, [loss.replace(target=loss.target or loss.input) for loss in losses]


def check_links(graph: Graph, wires: nx.DiGraph[str], nodes: list[Node]) -> None:
    refuse(chain(_link_problems(graph, nodes), _cycle_problems(graph, wires)), graph.file)


def check_ends(graph: Graph) -> None:
    refuse(_end_problems(graph), graph.file)
    refuse(_unused_problems(graph), graph.file)


def _unread_nodes(graph: Graph, losses: list[LossSpec]) -> list[str]:
    """Of several, each must have a loss: otherwise one is likely to be a slip."""
    unread = [node.name for node in graph.nodes if not graph.readers(node.name)]
    targets = {loss.target for loss in losses if loss.target != loss.input}
    unread = [name for name in unread if name not in targets] or unread
    if len(unread) > 1 and not {loss.input for loss in losses}.issuperset(unread):
        message = (
            f"nothing reads the nodes {unread[:8]}. List the results in 'outputs'; name any "
            "other in a node's 'inputs', or remove it."
        )
        refuse([Problem(("nodes",), message)], graph.file)
    return unread


def _link_problems(graph: Graph, nodes: list[Node]) -> Iterator[Problem]:
    """What each node asks of other nodes, and they do not offer."""
    names = [*graph.inputs, *(node.name for node in nodes)]
    for node in nodes:
        for place, name in enumerate(node.inputs):
            if name not in graph:
                yield graph.problem(node.name, unknown_input(name, names), "inputs", place)
        if not (counts := input_counts(node.plugin)).allows(len(node.inputs)):
            gets = f"gets {len(node.inputs)}: {list(node.inputs)}"
            message = f"{node.op!r} takes {counts}, but {gets}. Name them in 'inputs'."
            yield graph.problem(node.name, message)
        if (op := node.activation_plugin) and not input_counts(op).allows(1):
            message = f"{op.registered_as!r} takes {input_counts(op)}, so it is no activation."
            yield graph.problem(node.name, message, "activation")
        for owner in _owners(node):
            if owner not in graph or owner in graph.inputs:
                advice = suggest(owner, names[len(graph.inputs) :])
                yield graph.problem(node.name, f"there is no node {owner!r}. {advice}", "share")


def _cycle_problems(graph: Graph, wires: nx.DiGraph[str]) -> Iterator[Problem]:
    for knot in nx.strongly_connected_components(wires):
        start = min(knot)
        if len(knot) > 1 or wires.has_edge(start, start):
            loop = [edge[0] for edge in nx.find_cycle(wires.subgraph(knot), start)]
            route = " -> ".join([*loop[:8], *["..."] * (len(loop) > 8), loop[0]])
            advice = "A node without 'inputs' reads the one before it; to recur, repeat a block."
            yield graph.problem(loop[0], f"its value depends on itself: {route}. {advice}")


def _end_problems(graph: Graph) -> Iterator[Problem]:
    """Outputs and losses that do not name a node."""
    names = {node.name for node in graph.nodes}
    for place, name in enumerate(graph.outputs):
        if name not in names:
            yield Problem(("outputs", place), f"there is no node {name!r}. {suggest(name, names)}")
        elif name in graph.outputs[:place]:
            yield Problem(("outputs", place), f"{name!r} is listed twice. Keep one.")
    for place, loss in enumerate(graph.losses):
        if not loss.input:
            message = f"the key 'input' is missing. It must say which of {graph.outputs} to judge."
            yield graph.loss_problem(place, message)
        elif loss.input not in names and loss.input not in graph.outputs:
            message = f"there is no node {loss.input!r}. {suggest(loss.input, names)}"
            yield graph.loss_problem(place, message, "input")


def _unused_problems(graph: Graph) -> Iterator[Problem]:
    """The ends of the branches that lead nowhere."""
    targets = {loss.target for loss in graph.losses}
    for name in [*graph.inputs, *(node.name for node in graph.nodes)]:
        if not (graph.readers(name) or graph.is_output(name) or name in targets):
            advice = "Remove it, or name it in a node's 'inputs'"
            advice += "." if name in graph.inputs else " or in 'outputs'."
            yield graph.problem(name, f"it reaches no output or loss. {advice}")


def _owners(node: Node) -> list[str]:
    if isinstance(node.share, dict):
        return [name.rpartition(".")[0] for key, name in node.share.items() if key != "transpose"]
    return [node.share] if isinstance(node.share, str) else []
