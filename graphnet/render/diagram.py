"""The layer graph as DOT: inputs, nodes and losses, with shapes on the wires."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

from graphnet.files import SIGNATURE
from graphnet.graph import Graph
from graphnet.ir import Array
from graphnet.render.labels import FAINT_INK, card, options_text, shape_text, title
from graphnet.spec import Node
from graphnet.text import counted

Blocks: TypeAlias = Literal["folded", "open"]

STYLES = {
    "data": {"fillcolor": "#e3f5e9", "color": "#3f9b63"},
    "layer": {"fillcolor": "#e3edfc", "color": "#4a7ac7"},
    "plain": {"fillcolor": "#f5f6f8", "color": "#9aa3b0"},
    "inserted": {"fillcolor": "#fff5dc", "color": "#cf9417", "style": "rounded,filled,dashed"},
    "block": {"fillcolor": "#efe9fb", "color": "#8064c2", "peripheries": "2"},
    "loss": {"fillcolor": "#fde7e7", "color": "#cc5a5a"},
}

# The first three fonts have the same widths, so a picture still fits on another machine.
_FONT = "Arial,Liberation Sans,Helvetica,DejaVu Sans,sans-serif"
_HEAVY = "8"
_FRAME = {"style": "rounded,filled", "fillcolor": "#faf8fe", "color": "#b9a8e0", "labeljust": "l"}
_MOST_OPEN_NODES = 24  # unless the user chooses


def new_dot(heading: str, summary: str, **settings: str) -> Any:
    from graphviz import Digraph

    return Digraph(
        graph_attr={"comment": SIGNATURE, "label": title(heading, summary), "labelloc": "t"}
        | {"fontname": _FONT, "ranksep": "0.1", "nodesep": "0.35", "pad": "0.25", **settings},
        node_attr={"shape": "box", "style": "rounded,filled", "fontname": _FONT}
        | {"margin": "0.12,0.04", "width": "1.7", "height": "0.3"},
        edge_attr={"color": "#7b8594", "arrowsize": "0.55", "fontname": _FONT}
        | {"fontsize": "9", "fontcolor": FAINT_INK},
    )


class Diagram:
    """Draws a graph. `twin` has other dummy sizes for "auto", and what differs is drawn as `?`."""

    def __init__(
        self,
        graph: Graph,
        twin: Graph | None = None,
        blocks: Blocks | None = None,
        knows_loss: bool = True,
        masks: Mapping[str, Array] = {},
    ):
        self._masked = Counter[str]()
        for name, mask in masks.items():
            self._masked[graph.arrays[name].node] += mask.size - int(mask.sum())
        self._graph, self._twin, self._knows_loss = graph, twin or graph, knows_loss
        self._blocks = _find_blocks(graph)
        self._folds = blocks == "folded" or (blocks is None and len(graph.nodes) > _MOST_OPEN_NODES)
        # Generated ids, because DOT gives meaning to a colon, and to more, in a name.
        self._ids = {name: f"n{number}" for number, name in enumerate(graph.shapes)}
        for block, nodes in self._blocks.items() if self._folds else ():
            self._ids |= {node.name: self._ids[block] for node in nodes}

    @property
    def boxes(self) -> int:
        return len(set(self._ids.values()))

    def to_dot(self, styles: Mapping[str, Mapping[str, str]] = {}, summary: str = "") -> str:
        """`styles` replaces the attributes of nodes, and `summary` the line under the title."""
        graph = self._graph
        dot = new_dot(graph.spec.name or "", summary or self._summary())
        for name, spec in graph.inputs.items():
            scaling = {key: value for key, value in spec.to_dict().items() if key != "shape"}
            dot.node(self._ids[name], card(name, "input", options_text(scaling)), **STYLES["data"])
        inside = {node.name for nodes in self._blocks.values() for node in nodes}
        self._add_nodes(dot, (node for node in graph.nodes if node.name not in inside), styles)
        for block, nodes in self._blocks.items():
            if self._folds:
                self._add_folded(dot, block, nodes)
            else:
                self._add_open(dot, block, nodes, styles)
        self._add_edges(dot)
        self._add_losses(dot)
        return str(dot.source)

    def _summary(self) -> str:
        graph = self._graph
        summary = f"{counted(len(graph.nodes), 'node')}, {self._parameters(graph.nodes)}"
        pending = ", ".join(entry.name for entry in graph.spec.passes)
        return f"{summary}; passes in training: {pending}" if pending else summary

    def _add_nodes(
        self, dot: Any, nodes: Iterable[Node], styles: Mapping[str, Mapping[str, str]]
    ) -> None:
        for node in nodes:
            usual = {"label": self._node_card(node), **STYLES[self._role(node)]}
            dot.node(self._ids[node.name], **styles.get(node.name, usual), **self._border([node]))

    def _add_open(
        self, dot: Any, block: str, nodes: list[Node], styles: Mapping[str, Mapping[str, str]]
    ) -> None:
        parts = repeats(block, nodes)
        for number, part in enumerate(parts, 1):
            label = card(block, f"repeat {number} of {len(parts)}" * (len(parts) > 1))
            with dot.subgraph(name=f"cluster_{self._ids[block]}_{number}") as frame:
                frame.attr(label=label, margin="12", **_FRAME)
                self._add_nodes(frame, part, styles)

    def _add_folded(self, dot: Any, block: str, nodes: list[Node]) -> None:
        def tally(ops: Iterable[str]) -> str:
            return ", ".join(f"{count}\xa0{op}" for op, count in Counter(ops).items())

        count = len(repeats(block, nodes))
        inserted = tally(node.op for node in nodes if node.inserted_by)
        notes = (
            tally(node.op for node in nodes if not node.inserted_by),
            inserted and f"inserted: {inserted}",
            self._parameters(nodes),
            *self._output_notes(nodes),
        )
        label = card(block, f"block × {count}" if count > 1 else "block", *notes)
        dot.node(self._ids[block], label, **STYLES["block"], **self._border(nodes))

    def _add_edges(self, dot: Any) -> None:
        """Graphviz keeps heavy edges straight, so the longest path is straight and skips curve."""
        graph, ids = self._graph, self._ids
        depths = dict.fromkeys(graph.inputs, 0)
        wires: dict[tuple[str, str, int], str] = {}
        for node in graph.nodes:
            depths[node.name] = 1 + max((depths[source] for source in node.inputs), default=0)
            for place, source in enumerate(node.inputs):
                # A folded block gets one wire from each source, and `mul(x, x)` gets two.
                wire = source, ids[node.name], node.inputs[:place].count(source)
                is_heavy = depths[source] == depths[node.name] - 1
                wires[wire] = _HEAVY if is_heavy else wires.get(wire, "1")
        for (source, reader, _), weight in wires.items():
            if ids[source] != reader:
                dot.edge(ids[source], reader, f"  {self._shape(source)}", weight=weight)

    def _add_losses(self, dot: Any) -> None:
        graph, ids = self._graph, self._ids
        for number, loss in enumerate(graph.losses):
            weight = {"weight": loss.weight} if loss.weight != 1 else {}
            is_given = loss.target in graph.targets
            target = f"target: {loss.target}" if is_given and loss.target != loss.input else ""
            op = loss.op if self._knows_loss else "?"
            label = card("loss", op, options_text(loss.options | weight), target)
            dot.node(f"loss{number}", label, **STYLES["loss"])
            dot.edge(
                ids[loss.input], f"loss{number}", f"  {self._shape(loss.input)}", weight=_HEAVY
            )
            if not is_given:
                dot.edge(ids[loss.target], f"loss{number}", "  target", style="dashed")

    def _role(self, node: Node) -> str:
        if node.inserted_by:
            return "inserted"
        return "layer" if _count(self._graph, [node]) or node.share else "plain"

    def _border(self, nodes: Iterable[Node]) -> dict[str, str]:
        return {"penwidth": "2"} if any(node.name in self._graph.outputs for node in nodes) else {}

    def _node_card(self, node: Node) -> str:
        activation, others = node.activation_plugin, self._twin[node.name].options
        subject = f"{node.op} → {activation.registered_as}" if activation else node.op
        options = {key: _agreed(value, others[key]) for key, value in node.options.items()}
        return card(node.name, subject, options_text(options), *self._notes(node))

    def _notes(self, node: Node) -> Iterator[str]:
        if _count(self._graph, [node]):
            yield self._parameters([node]) + ", masked" * (node.mask is not None)
        if isinstance(node.share, dict):
            arrays = ", ".join(name for key, name in node.share.items() if key != "transpose")
            yield f"shares {arrays}{', transposed' * node.share.get('transpose', False)}"
        elif node.share:
            yield f"shares the arrays of {node.share}"
        if node.frozen:
            yield "frozen"
        if node.inserted_by:
            yield f"inserted by the {node.inserted_by} pass"
        yield from self._output_notes([node])

    def _output_notes(self, nodes: Iterable[Node]) -> Iterator[str]:
        outputs = (node.name for node in nodes if node.name in self._graph.outputs)
        return (f"output of shape {self._shape(name)}" for name in outputs)

    def _parameters(self, nodes: list[Node]) -> str:
        count = _count(self._graph, nodes)
        if count != _count(self._twin, nodes):
            return "? parameters"
        masked = sum(self._masked[node.name] for node in nodes)
        return f"{count - masked:,} of " * bool(masked) + counted(count, "parameter")

    def _shape(self, name: str) -> str:
        return shape_text(map(_agreed, self._graph.shapes[name], self._twin.shapes[name]))


def _count(graph: Graph, nodes: Iterable[Node]) -> int:
    return sum(graph.network.nodes[node.name]["parameters"] for node in nodes)


def _agreed(value: object, other: object) -> object:
    return value if value == other else "?"


def _find_blocks(graph: Graph) -> dict[str, list[Node]]:
    """The nodes of each outermost block, found by name: a saved model has only plain nodes.

    The nodes `stage/…` lie inside the block, and `stage` gives its value.
    """
    blocks = {name.partition("/")[0] for name in graph.shapes if "/" in name}
    blocks &= {node.name for node in graph.nodes}
    owners: dict[str, str] = {}
    members = defaultdict(list)
    for node in graph.nodes:
        owner: str | None = node.name.partition("/")[0]
        if owner not in blocks:  # What a pass has put behind a block's last node is named after it.
            owner = owners.get(node.inputs[0]) if node.inserted_by and node.inputs else None
        if owner:
            owners[node.name] = owner
            members[owner].append(node)
    return dict(members)


def repeats(block: str, nodes: list[Node]) -> list[list[Node]]:
    """A block's nodes, grouped by repeat. The node with the block's own name is in the last."""
    numbered = defaultdict(list)
    for node in nodes:
        number, slash, _ = node.name.removeprefix(f"{block}/").partition("/")
        numbered[int(number) if slash and number.isdecimal() else -1].append(node)
    rest = numbered.pop(-1, [])
    *earlier, last = [numbered[number] for number in sorted(numbered)] or [[]]
    return [*earlier, last + rest]
