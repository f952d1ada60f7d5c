"""What the passes need to know about a layer's place in the graph."""

from collections.abc import Collection, Iterator, Sequence

import graphnet as gn

LAYERS = ("dense", *(f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)))
# These are non-linear without any activation.
SEQUENCE_LAYERS = ("attention", "lstm", "gru", "rnn")

# A layer that reaches an output through only these ops is still an output layer.
_FINISHING = frozenset(
    {"softmax", "log_softmax", "identity", "linear", "scale", "batch_norm", "dropout"}
    | {"reshape", "flatten", "transpose", "slice", "concat"}
)


def select_ops(
    graph: gn.Graph, patterns: Sequence[str] | None, ops: Collection[str]
) -> list[gn.Node]:
    """The nodes of `ops` that the patterns select. It is an error if patterns select none."""
    found = [node for node in graph.select(patterns) if node.op in ops]
    if patterns and not found:
        raise gn.SpecError(f"`nodes` {list(patterns)} names no {' or '.join(ops)} node.")
    return found


def only_readers(graph: gn.Graph, name: str) -> Iterator[gn.Node]:
    """The chain of nodes after `name`, for as long as each is the only reader of the last."""
    while not graph.is_output(name) and len(readers := graph.readers(name)) == 1:
        yield readers[0]
        name = readers[0].name


def followers(graph: gn.Graph, name: str, ops: Collection[str]) -> Iterator[gn.Node]:
    """The unbroken run of activations and `ops` among the `only_readers`."""
    for node in only_readers(graph, name):
        if node.op not in ops and not graph.is_activation(node.name):
            return
        yield node


def is_activated(graph: gn.Graph, name: str) -> bool:
    """Whether the node is an activation or ends in one, or is a layer that needs none."""
    if graph[name].op in SEQUENCE_LAYERS:
        return True
    if last := graph[name].activation_plugin:
        return last.registered_as not in _FINISHING
    return graph[name].op not in _FINISHING and graph.is_activation(name)


def is_hidden(graph: gn.Graph, name: str) -> bool:
    """Whether more than an activation or a reshaping lies between the node and an output."""
    names = [name, *(node.name for node in followers(graph, name, _FINISHING))]
    return not graph.is_output(names[-1])


def hidden_layers(graph: gn.Graph, patterns: Sequence[str] | None) -> list[gn.Node]:
    """The selected hidden layers that depend on the data, unlike one on a learned constant."""
    fed = set(graph.inputs)
    for node in graph.nodes:
        if not fed.isdisjoint(node.inputs):
            fed.add(node.name)
    layers = select_ops(graph, patterns, LAYERS)
    hidden = [layer for layer in layers if layer.name in fed and is_hidden(graph, layer.name)]
    if patterns and not hidden:
        raise gn.SpecError(f"`nodes` {list(patterns)} names no hidden layer.")
    return hidden


def tied_nodes(graph: gn.Graph) -> set[str]:
    """The nodes that share an array with another, as its owner or not."""
    tied = set()
    for node in graph.nodes:
        if isinstance(node.share, str):
            tied |= {node.name, node.share}
        elif isinstance(node.share, dict):
            arrays = (array for key, array in node.share.items() if key != "transpose")
            tied |= {node.name, *(array.rpartition(".")[0] for array in arrays)}
    return tied
