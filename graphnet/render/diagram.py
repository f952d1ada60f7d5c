"""The layer graph as DOT: inputs, nodes and losses, with shapes on the wires."""

from collections.abc import Iterator, Mapping
from typing import Any

from graphnet.graph import Graph
from graphnet.graph.signatures import plural
from graphnet.render.labels import FAINT_INK, card, options_text, shape_text, title
from graphnet.spec import Node

_FONT = "Helvetica"
_HEAVY = "8"
_LOOKS = {
    "data": {"fillcolor": "#e3f5e9", "color": "#3f9b63"},
    "layer": {"fillcolor": "#e3edfc", "color": "#4a7ac7"},
    "plain": {"fillcolor": "#f5f6f8", "color": "#9aa3b0"},
    "inserted": {"fillcolor": "#fff5dc", "color": "#cf9417", "style": "rounded,filled,dashed"},
    "loss": {"fillcolor": "#fde7e7", "color": "#cc5a5a"},
}


def to_dot(graph: Graph, looks: Mapping[str, Mapping[str, str]] = {}, summary: str = "") -> str:
    """`looks` replaces the attributes of nodes, and `summary` the line under the title."""
    from graphviz import Digraph

    heading = title(graph.spec.name or "", summary or _summary(graph))
    dot = Digraph(
        graph_attr={"label": heading, "labelloc": "t", "fontname": _FONT}
        | {"ranksep": "0.2", "nodesep": "0.35", "pad": "0.25"},
        node_attr={"shape": "box", "style": "rounded,filled", "fontname": _FONT}
        | {"margin": "0.14,0.07", "width": "1.7"},
        edge_attr={"color": "#7b8594", "arrowsize": "0.65", "fontname": _FONT}
        | {"fontsize": "9", "fontcolor": FAINT_INK},
    )
    # Generated ids, because DOT gives meaning to a colon, and to more, in a name.
    ids = {name: f"n{number}" for number, name in enumerate(graph.shapes)}
    for name, spec in graph.inputs.items():
        scaling = {key: value for key, value in spec.to_dict().items() if key != "shape"}
        dot.node(ids[name], card(name, "input", options_text(scaling)), **_LOOKS["data"])
    for node in graph.nodes:
        border = {"penwidth": "2"} if node.name in graph.outputs else {}
        usual = {"label": _node_card(graph, node), **_LOOKS[_role(graph, node)]}
        dot.node(ids[node.name], **looks.get(node.name, usual), **border)
    _add_wires(dot, graph, ids)
    _add_losses(dot, graph, ids)
    return str(dot.source)


def _summary(graph: Graph) -> str:
    parameters = sum(facts["parameters"] for facts in graph.network.nodes.values())
    summary = f"{plural(len(graph.nodes), 'node')}, {plural(parameters, 'parameter')}"
    pending = ", ".join(entry.name for entry in graph.spec.passes)
    return f"{summary}; passes to come: {pending}" if pending else summary


def _role(graph: Graph, node: Node) -> str:
    if node.inserted_by:
        return "inserted"
    has_arrays = graph.network.nodes[node.name]["parameters"] or node.share
    return "layer" if has_arrays else "plain"


def _node_card(graph: Graph, node: Node) -> str:
    activation = node.activation_plugin
    subject = f"{node.op} → {activation.registered_as}" if activation else node.op
    return card(node.name, subject, options_text(node.options), *_notes(graph, node))


def _notes(graph: Graph, node: Node) -> Iterator[str]:
    if parameters := graph.network.nodes[node.name]["parameters"]:
        yield plural(parameters, "parameter") + ", masked" * (node.mask is not None)
    if isinstance(node.share, dict):
        arrays = ", ".join(name for key, name in node.share.items() if key != "transpose")
        yield f"shares {arrays}{', transposed' * node.share.get('transpose', False)}"
    elif node.share:
        yield f"shares the arrays of {node.share}"
    if node.frozen:
        yield "frozen"
    if node.inserted_by:
        yield f"inserted by the {node.inserted_by} pass"
    if node.name in graph.outputs:
        yield f"output of shape {shape_text(graph.shapes[node.name])}"


def _add_wires(dot: Any, graph: Graph, ids: dict[str, str]) -> None:
    """Heavy wires stay straight, so the longest path is the spine and skips go around it."""
    depths = dict.fromkeys(graph.inputs, 0)
    for node in graph.nodes:
        depths[node.name] = 1 + max((depths[source] for source in node.inputs), default=0)
        for source in node.inputs:
            weight = _HEAVY if depths[source] == depths[node.name] - 1 else "1"
            dot.edge(ids[source], ids[node.name], _wire_text(graph, source), weight=weight)


def _add_losses(dot: Any, graph: Graph, ids: dict[str, str]) -> None:
    for number, loss in enumerate(graph.losses):
        weight = {"weight": loss.weight} if loss.weight != 1 else {}
        is_given = loss.target in graph.targets
        target = f"target: {loss.target}" if is_given and loss.target != loss.input else ""
        label = card("loss", loss.op, options_text(loss.options | weight), target)
        dot.node(f"loss{number}", label, **_LOOKS["loss"])
        dot.edge(ids[loss.input], f"loss{number}", _wire_text(graph, loss.input), weight=_HEAVY)
        if not is_given:
            dot.edge(ids[loss.target], f"loss{number}", "  target", style="dashed")


def _wire_text(graph: Graph, source: str) -> str:
    return f"  {shape_text(graph.shapes[source])}"
