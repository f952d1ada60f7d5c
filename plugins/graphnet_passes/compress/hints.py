"""Chooses the hidden values that a student is to match, besides the outputs."""

import numpy as np

import graphnet as gn
from graphnet_passes.compress.blocks import find_blocks

_MOST_HINTS = 4
_NORMS = ("layer_norm", "rms_norm")


def hint_nodes(graph: gn.Graph) -> list[str]:
    """The residual stream after a few evenly spaced blocks, the last among them.

    A plain layer is no hint, since the few units that it keeps must learn to mean other things.
    """
    layers = {array.node for array in graph.arrays.values()}
    if not (blocks := [block for block in find_blocks(graph) if block.nodes & layers]):
        return []
    units = gn.UnitMap(graph)
    narrowed = units.narrowed_nodes
    ends = dict.fromkeys(_stream_after(graph, block.sum, narrowed) for block in blocks)
    streams = [name for name in ends if _has_channels(graph, units, name)]
    places = np.linspace(len(streams) - 1, -1, _MOST_HINTS, endpoint=False).round().clip(0)
    return [x for place, x in enumerate(streams) if place in places and not graph.is_output(x)]


def _stream_after(graph: gn.Graph, name: str, narrowed: set[str]) -> str:
    """Past the sum's norm or activation, and past all that is computed at one position only."""
    while readers := graph.readers(name):
        after = readers[-1]
        is_norm = after.op in _NORMS or graph.is_activation(after.name)
        if not (name in narrowed or (is_norm and len(readers) == 1)):
            break
        name = after.name
    return name


def _has_channels(graph: gn.Graph, units: gn.UnitMap, name: str) -> bool:
    """A hint is followed through cuts along its last axis, which must be the only one to change."""
    is_fixed = any(isinstance(size, int) for size in graph.shapes[name][-1:])
    return is_fixed and all(axis.max() < 0 for axis in units.of_node(name)[:-1])
