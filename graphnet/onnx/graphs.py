"""What reading and writing both need to know of ONNX graphs."""

from collections.abc import Iterable, Iterator, Sequence

from onnx import NodeProto

# For each of graphnet's gates, which are in PyTorch's order, its place among ONNX's.
GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of the graphs in their attributes."""
    for node in nodes:
        yield node
        yield from nested(inner for attribute in node.attribute for inner in attribute.g.node)


def names_read(nodes: Iterable[NodeProto]) -> set[str]:
    """The names that the nodes read, those in their inner graphs included."""
    names: set[str] = set()
    for node in nested(nodes):
        names.update(node.input, (y.name for each in node.attribute for y in each.g.output))
    return names - {""}


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that `outputs` depend on, in their order."""
    names, kept = set(outputs), []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            names |= names_read([node])
            kept.append(node)
    return kept[::-1]
