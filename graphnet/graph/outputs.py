"""Finds a graph's outputs and losses, and checks that every node leads to one."""

from collections.abc import Callable, Iterator

from graphnet.errors import suggest
from graphnet.graph.topology import Topology
from graphnet.spec import LossSpec, Problem, Spec
from graphnet.spec.problems import refuse


def find_outputs(
    graph: Topology, spec: Spec, final_name: Callable[[str], str]
) -> tuple[list[str], list[LossSpec]]:
    """The names of the outputs, and the losses with their `input` and `target` filled in."""
    losses = [
        loss.replace(input=final_name(loss.input), target=final_name(loss.target))
        for loss in spec.losses
    ]
    outputs = list(map(final_name, spec.outputs)) or _unread_nodes(graph, losses)
    only_output = outputs[0] if len(outputs) == 1 else ""
    losses = [loss.replace(input=loss.input or only_output) for loss in losses]
    return outputs, [loss.replace(target=loss.target or loss.input) for loss in losses]


def check_outputs(graph: Topology) -> None:
    """Raises a SpecError for an unknown output, or a node that reaches no output or loss."""
    refuse(_output_problems(graph), graph.file)
    refuse(_unused_problems(graph), graph.file)


def _unread_nodes(graph: Topology, losses: list[LossSpec]) -> list[str]:
    """The default outputs. If there are several, each needs a loss: else one is likely a slip."""
    unread = [node.name for node in graph.nodes if not graph.readers(node.name)]
    targets = {loss.target for loss in losses if loss.target != loss.input}
    penalised = {loss.input for loss in losses if loss.plugin.task == "penalty"}
    judged = {loss.input for loss in losses if loss.plugin.task != "penalty"}
    spared = targets | (penalised - judged)
    unread = [name for name in unread if name not in spared] or unread
    if len(unread) > 1 and not {loss.input for loss in losses}.issuperset(unread):
        message = (
            f"nothing reads the nodes {unread[:8]}. List the results in 'outputs'; name any "
            "other in a node's 'inputs', or remove it."
        )
        refuse([Problem(("nodes",), message)], graph.file)
    return unread


def _output_problems(graph: Topology) -> Iterator[Problem]:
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


def _unused_problems(graph: Topology) -> Iterator[Problem]:
    """The nodes and inputs that nothing reads."""
    targets = {loss.target for loss in graph.losses}
    for name in [*graph.inputs, *(node.name for node in graph.nodes)]:
        if not (graph.readers(name) or graph.is_output(name) or name in targets):
            advice = "Remove it, or name it in a node's 'inputs'"
            advice += "." if name in graph.inputs else " or in 'outputs'."
            yield graph.problem(name, f"it reaches no output or loss. {advice}")
