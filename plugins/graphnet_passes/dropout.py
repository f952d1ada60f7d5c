"""Inserts dropout."""

from itertools import chain, takewhile

from pydantic import Field

import graphnet as gn
from graphnet_passes.structure import is_activated, is_hidden, only_readers

_NORMS = ("batch_norm", "layer_norm", "rms_norm", "group_norm")
_MERGES = ("add", "concat")


@gn.register("dropout")
class InsertDropout(gn.Pass):
    """Puts dropout behind each hidden activation or sequence layer that starts no skip path."""

    rate: float = Field(0.5, ge=0, lt=1, description="The chance that a hidden value is zeroed.")
    input_rate: float = Field(0.0, ge=0, lt=1, description="The same for the inputs.")

    def edit_graph(self, graph: gn.Graph) -> None:
        activations = self._activations(graph)
        if self.input_rate:
            # Indices get no dropout: a zeroed index would be another index, not a missing one.
            for name in [name for name in graph.inputs if name not in graph.index_bounds]:
                _insert(graph, name, name, self.input_rate)
        for name in activations if self.rate else []:
            source = [name, *_norms_behind(graph, name)][-1]
            if is_hidden(graph, source) and not _starts_skip_path(graph, source):
                # It is named after the user's node, so the name does not depend on `batch_norm`.
                _insert(graph, source, [*graph.lineage(name)][-1], self.rate)

    def _activations(self, graph: gn.Graph) -> list[str]:
        """The chosen nodes that end in an activation, or the activation nodes after them."""
        found = []
        for node in graph.select(self.nodes):
            if is_activated(graph, node.name):
                found.append(node.name)
            elif self.nodes:
                normed = [node.name, *_norms_behind(graph, node.name)][-1]
                readers = (reader.name for reader in graph.readers(normed))
                found += filter(graph.is_activation, readers)
        if self.nodes and not found:
            raise gn.SpecError(f"`nodes` {list(self.nodes)} names nothing that has an activation.")
        return found


def _insert(graph: gn.Graph, source: str, after: str, rate: float) -> None:
    readers = graph.readers(source)
    if readers and not any(reader.op == "dropout" for reader in readers):
        graph.insert_after(source, graph.free_name(f"{after}_dropout"), "dropout", rate=rate)


def _norms_behind(graph: gn.Graph, name: str) -> list[str]:
    return [node.name for node in takewhile(lambda n: n.op in _NORMS, only_readers(graph, name))]


def _starts_skip_path(graph: gn.Graph, name: str) -> bool:
    """Whether the value forks, and one way reaches a merge without passing an activation."""
    readers = graph.readers(name)
    for reader in readers if len(readers) > 1 else []:
        for node in chain([reader], only_readers(graph, reader.name)):
            if node.op in _MERGES:
                return True
            if is_activated(graph, node.name):
                break
    return False
