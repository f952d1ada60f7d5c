"""Saliency on the layer graph: each layer's share as a colour, and its weights as a histogram."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from graphnet.graph import Graph
from graphnet.render.labels import FAINT_INK, card

_COLD, _HOT = np.array([255, 247, 236]), np.array([253, 190, 140])
_BAR, _BAR_WIDTH, _BAR_HEIGHT = "#8c2d04", 9, 34
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_GREY = {"fillcolor": "#f5f6f8", "color": "#9aa3b0"}


def saliency_looks(
    graph: Graph, profiles: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, str]]:
    """By node, the attributes to draw it with. `profiles` is by array, as `obd` reports them."""
    arrays = defaultdict(list)
    for name in profiles.keys() & graph.arrays.keys():
        arrays[graph.arrays[name].node].append(name)
    sums = {node: sum(abs(profiles[name]["sum"]) for name in arrays[node]) for node in arrays}
    total, most = sum(sums.values()) or 1, max(sums.values(), default=0) or 1

    looks = {node.name: _GREY | {"label": card(node.name, node.op)} for node in graph.nodes}
    for node, names in arrays.items():
        counts = np.sum([profiles[name]["counts"] for name in names], axis=0)
        size = sum(prod(graph.arrays[name].dims) for name in names)
        notes = (
            f"{counts.sum():,} of {size:,} weights ({100 * counts.sum() / size:.3g}%)",
            f"{sums[node] / total:.0%} of the saliency",
        )
        bars = _histogram(counts.tolist(), *profiles[names[0]]["powers"])
        colour = (_COLD + (_HOT - _COLD) * sums[node] / most).astype(np.uint8)
        looks[node] = {
            "label": card(node, graph[node].op, *notes, below=bars),
            "fillcolor": f"#{colour.tobytes().hex()}",
            "color": _BAR,
        }
    return looks


def _histogram(counts: Sequence[int], low: int, high: int) -> str:
    """From 10^low to 10^high. The first bar also holds all that is smaller."""
    bars = "".join(_bar(round(_BAR_HEIGHT * count / (max(counts) or 1))) for count in counts)
    half = len(counts) // 2
    ticks = (
        _tick(f"≤ {_power(low)}", "LEFT", half),
        _tick(_power(high), "RIGHT", len(counts) - half),
    )
    return (
        '<TABLE BORDER="0" CELLSPACING="1" CELLPADDING="0">'
        f"<TR>{bars}</TR><TR>{''.join(ticks)}</TR></TABLE>"
    )


def _bar(height: int) -> str:
    """Graphviz centres a table in its cell, so a blank above the bar sets it on the baseline."""

    def piece(height: int, colour: str) -> str:
        size = f'FIXEDSIZE="TRUE" WIDTH="{_BAR_WIDTH}" HEIGHT="{height}"'
        return f'<TR><TD {size} BGCOLOR="{colour}"></TD></TR>'

    blank = piece(_BAR_HEIGHT + 1 - height, "transparent")
    bar = piece(height + 1, _BAR if height else "#c9ab90")
    return f'<TD><TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0">{blank}{bar}</TABLE></TD>'


def _tick(text: str, side: str, columns: int) -> str:
    font = f'<FONT POINT-SIZE="9" COLOR="{FAINT_INK}">{text}</FONT>'
    return f'<TD ALIGN="{side}" COLSPAN="{columns}">{font}</TD>'


def _power(exponent: int) -> str:
    return "10" + f"{exponent:d}".translate(_SUPERSCRIPTS)
