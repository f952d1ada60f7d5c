"""A network at a glance: its nodes and their shapes, and the code that is generated for it."""

from typing import Any

from graphnet.errors import GraphnetError
from graphnet.graph import Graph, build_with_dummy_sizes
from graphnet.ir.sizes import Size
from graphnet.model.model import Model
from graphnet.runtime import capacity_for
from graphnet.spec import SpecLike, load_spec


def summary(subject: Model | SpecLike) -> dict[str, Any]:
    """Returns the nodes, shapes, outputs, losses and passes of a model or spec, as plain data.

    This is what `graphnet check --json` prints. Values that depend on "auto" are None.
    """
    if isinstance(subject, Model):
        graph = twin = subject.layers
        knows_loss = True
    else:
        # The two graphs have different dummy sizes in place of "auto".
        graph, twin = build_with_dummy_sizes(subject)
        knows_loss = load_spec(subject).loss != "auto"
    nodes = list(map(_agreed, _nodes(graph), _nodes(twin)))
    counts = [node["parameters"] for node in nodes]
    return {
        "name": graph.spec.name,
        "nodes": nodes,
        "outputs": graph.outputs,
        "losses": [loss.to_dict() | ({} if knows_loss else {"op": None}) for loss in graph.losses],
        "parameters": None if None in counts else sum(counts),
        "passes": [entry.name for entry in graph.spec.passes],
    }


def emit(model: Model, language: str = "llvm") -> str:
    """Returns the code that is generated for one batch, as "llvm" IR or as "cuda" C."""
    from graphnet.codegen.cuda.plan import emit_cuda
    from graphnet.codegen.llvm.plan import emit_llvm

    batch_size = model.spec.train.batch_size
    capacity = capacity_for(batch_size, batch_size)
    if language == "llvm":
        return emit_llvm(model.schedule, capacity, model.backend.threads)
    if language == "cuda":
        return emit_cuda(model.gpu_schedule, capacity)
    raise GraphnetError(f'the language is "llvm" or "cuda", not {language!r}.')


def _nodes(graph: Graph) -> list[dict[str, Any]]:
    """A record for each input and node."""
    records: list[dict[str, Any]] = [
        {"name": name, "op": "input", "inputs": []} for name in graph.inputs
    ]
    for node in graph.nodes:
        activation = node.activation_plugin
        records.append(
            {"name": node.name, "op": node.op, "inputs": node.inputs}
            | ({"activation": activation.registered_as} if activation else {})
            | ({"inserted_by": node.inserted_by} if node.inserted_by else {})
        )
    for record in records:
        facts = graph.network.nodes[record["name"]]
        shape = [str(size) if isinstance(size, Size) else size for size in facts["shape"]]
        record.update(shape=shape, parameters=facts["parameters"])
    return records


def _agreed(node: dict[str, Any], twin: dict[str, Any]) -> dict[str, Any]:
    """A node's record, with None wherever the two graphs disagree."""
    shape = [a if a == b else None for a, b in zip(node["shape"], twin["shape"], strict=True)]
    parameters = node["parameters"] if node["parameters"] == twin["parameters"] else None
    return node | {"shape": shape, "parameters": parameters}
