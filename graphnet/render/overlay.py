"""Draws an `Overlay`'s annotations on the layer graph: notes, a colour and a histogram."""

from collections.abc import Mapping

import numpy as np

from graphnet.graph import Graph
from graphnet.plugin import Annotation
from graphnet.render.labels import FAINT_INK, card, font

_COLD, _HOT = np.array([255, 247, 236]), np.array([253, 190, 140])
_BAR, _BAR_WIDTH, _BAR_HEIGHT = "#8c2d04", 9, 34
_GREY = {"fillcolor": "#f5f6f8", "color": "#9aa3b0"}


def node_styles(graph: Graph, annotations: Mapping[str, Annotation]) -> dict[str, dict[str, str]]:
    """By node, the DOT attributes to draw it with."""
    styles = {node.name: _GREY | {"label": card(node.name, node.op)} for node in graph.nodes}
    for name, annotation in annotations.items():
        colour = (_COLD + (_HOT - _COLD) * np.clip(annotation.heat, 0, 1)).astype(np.uint8)
        styles[name] = {
            "label": card(name, graph[name].op, *annotation.notes, below=_histogram(annotation)),
            "fillcolor": f"#{colour.tobytes().hex()}",
            "color": _BAR,
        }
    return styles


def _histogram(annotation: Annotation) -> str:
    counts, (low, high) = annotation.histogram, annotation.ticks
    if len(counts) < 2:
        return ""
    bars = "".join(_bar(round(_BAR_HEIGHT * count / (max(counts) or 1))) for count in counts)
    half = len(counts) // 2
    ticks = _tick(low, "LEFT", half) + _tick(high, "RIGHT", len(counts) - half)
    rows = f"<TR>{bars}</TR><TR>{ticks}</TR>"
    return f'<TABLE BORDER="0" CELLSPACING="1" CELLPADDING="0">{rows}</TABLE>'


def _bar(height: int) -> str:
    """Graphviz centres a table in its cell, so a blank above the bar sets it on the baseline."""

    def piece(height: int, colour: str) -> str:
        size = f'FIXEDSIZE="TRUE" WIDTH="{_BAR_WIDTH}" HEIGHT="{height}"'
        return f'<TR><TD {size} BGCOLOR="{colour}"></TD></TR>'

    blank = piece(_BAR_HEIGHT + 1 - height, "transparent")
    bar = piece(height + 1, _BAR if height else "#c9ab90")
    return f'<TD><TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0">{blank}{bar}</TABLE></TD>'


def _tick(text: str, side: str, columns: int) -> str:
    return f'<TD ALIGN="{side}" COLSPAN="{columns}">{font(text, 9, FAINT_INK)}</TD>'
