"""The layer graph: blocks expanded, shapes and arrays found by tracing, and passes' edits."""

from graphnet.graph.dummy_sizes import build_with_dummy_sizes
from graphnet.graph.graph import Graph
from graphnet.graph.inits import initial_array
from graphnet.graph.losses import Target, loss_operand
from graphnet.graph.passes import GraphPass, apply_graph_pass, build_graph
from graphnet.graph.tracing import Trace, trace

__all__ = [
    "Graph",
    "GraphPass",
    "Target",
    "Trace",
    "apply_graph_pass",
    "build_graph",
    "build_with_dummy_sizes",
    "initial_array",
    "loss_operand",
    "trace",
]
