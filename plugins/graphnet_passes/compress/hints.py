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
    if not (blocks := find_blocks(graph)):
        return []
    narrowed = gn.UnitMap(graph).narrowed_nodes
    streams = dict.fromkeys(_stream_after(graph, block.sum, narrowed) for block in blocks)
    places = np.linspace(len(streams) - 1, -1, _MOST_HINTS, endpoint=False).round().clip(0)
    chosen = (name for place, name in enumerate(streams) if place in places)
    # A hint's channels are followed through cuts by their numbers, so they need a fixed count.
    return [name for name in chosen if _has_channels(graph, name) and not graph.is_output(name)]


def _stream_after(graph: gn.Graph, name: str, narrowed: set[str]) -> str:
    """Past the sum's norm or activation, and past all that is computed at one position only."""
    while readers := graph.readers(name):
        after = readers[-1]
        is_norm = after.op in _NORMS or graph.is_activation(after.name)
        if not (name in narrowed or (is_norm and len(readers) == 1)):
            break
        name = after.name
    return name


def _has_channels(graph: gn.Graph, name: str) -> bool:
    return any(isinstance(size, int) for size in graph.shapes[name][-1:])
