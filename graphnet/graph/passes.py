"""The stage at which passes edit the layer graph."""

from typing import Protocol, runtime_checkable

from graphnet.collector import collector_paused
from graphnet.errors import PluginError, SpecError
from graphnet.graph.graph import Graph
from graphnet.plugin import Pass, blamed_on
from graphnet.spec import InvalidSpec, PassSpec, Problem, SpecLike, load_spec


@runtime_checkable
class GraphPass(Protocol):
    def edit_graph(self, graph: Graph) -> None:
        """Changes `graph` in place. A second call should find nothing left to do."""


@collector_paused()
def build_graph(source: SpecLike) -> Graph:
    """The graph after the passes that edit it. Those that act later stay in its spec."""
    spec = load_spec(source)
    graph = Graph(spec.replace(passes=list(filter(_acts_later, spec.passes)) or None))
    # Graph passes go first, so that the others can name the nodes that those insert.
    entries = sorted(enumerate(spec.passes), key=lambda at: not isinstance(at[1].plugin, GraphPass))
    for place, entry in entries:
        try:
            if isinstance(entry.plugin, GraphPass):
                graph = apply_graph_pass(graph, entry.plugin)
            elif entry.plugin.nodes is not None:
                graph.select(entry.plugin.nodes)
        except SpecError as error:
            raise InvalidSpec([Problem(("passes", place), str(error))], spec.file) from None
    graph.check_freeze()
    return graph


def apply_graph_pass(graph: Graph, pass_: Pass | PassSpec) -> Graph:
    """Returns a copy of `graph` that the pass has edited."""
    plugin = pass_.plugin if isinstance(pass_, PassSpec) else pass_
    culprit = f"pass {plugin.registered_as!r}"
    if not isinstance(plugin, GraphPass):
        raise SpecError(f"{culprit} does not edit the graph")
    edited = graph.copy()
    edited.editor = plugin.registered_as
    with blamed_on(culprit):
        plugin.edit_graph(edited)
    edited.editor = graph.editor
    try:
        edited.verify()
    except SpecError as error:
        raise PluginError(f"{culprit} broke the graph: {error}") from None
    return edited


def _acts_later(entry: PassSpec) -> bool:
    return any(hasattr(entry.plugin, stage) for stage in Pass.stages if stage != "edit_graph")
