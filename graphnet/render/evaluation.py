"""Charts of a model's answers against the truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from graphnet.render.figures import COLOURS, brief, new_figure
from graphnet.render.labels import FAINT_INK, INK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES = 20
_MOST_POINTS = 1500


def confusion(truth: NDArray[Any], answers: NDArray[Any], labels: Sequence[object]) -> Figure:
    """Of class numbers. Of many classes, those with the most mistakes; the rest count as one."""
    names = [brief(label, 20) for label in labels]
    if len(names) > _MOST_CLASSES:
        mistakes = np.bincount(truth[truth != answers], minlength=len(names))
        shown = np.sort(np.argsort(-mistakes, kind="stable")[: _MOST_CLASSES - 1])
        places = np.full(len(names), len(shown))
        places[shown] = range(len(shown))
        names = [*(names[number] for number in shown), f"({len(names) - len(shown):,} others)"]
        truth, answers = places[truth], places[answers]
    size = len(names)
    counts = np.bincount(truth * size + answers, minlength=size**2).reshape(size, size)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    longest = max(map(len, names))
    side = 2.2 + 0.27 * size + 0.06 * longest
    with new_figure(side + 1.0, side) as figure:
        axes = figure.add_subplot(aspect=1)
        edges = np.arange(size + 1) - 0.5
        cells = axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, ec="white")
        for row, column in np.argwhere(counts):
            ink = "white" if shares[row, column] > 0.55 else INK
            text = str(counts[row, column])
            axes.text(column, row, text, color=ink, ha="center", va="center", size=8)
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(size), names, **(slant if longest > 3 else {}))
        axes.set_yticks(range(size), names)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set(xlabel="predicted", ylabel="true")
        bar = figure.colorbar(cells, shrink=0.7, label="share of the true class")
        bar.ax.yaxis.set_major_formatter("{x:.0%}")
        bar.ax.spines[:].set_visible(False)
    return figure


def residuals(truth: NDArray[Any], answers: NDArray[Any], name: str) -> Figure:
    errors = truth - answers
    some = np.random.default_rng(0).choice(len(truth), min(len(truth), _MOST_POINTS), replace=False)
    dots: dict[str, Any] = {"s": 12, "color": COLOURS[0], "alpha": 0.55, "linewidths": 0}
    guide: dict[str, Any] = {"color": FAINT_INK, "linewidth": 0.8, "linestyle": "--"}
    with new_figure(9.6, 3.6) as figure:
        against, rest, spread = figure.subplots(1, 3, width_ratios=[3, 3, 1.2])
        against.scatter(answers[some], truth[some], **dots)
        against.axline((truth[0], truth[0]), slope=1, **guide)
        against.set(xlabel=f"predicted {brief(name)}", ylabel=f"true {brief(name)}")
        both = np.concatenate([against.get_xlim(), against.get_ylim()])
        against.set(xlim=(both.min(), both.max()), ylim=(both.min(), both.max()))
        rest.scatter(answers[some], errors[some], **dots)
        rest.axhline(0, **guide)
        rest.set(xlabel=f"predicted {brief(name)}", ylabel="residual (true − predicted)")
        spread.sharey(rest)
        spread.hist(errors[np.isfinite(errors)], 30, orientation="horizontal", color=COLOURS[0])
        spread.tick_params(labelleft=False)
        spread.set_xlabel("count")
        for axes in against, rest:
            axes.locator_params(nbins=5)
            axes.grid()
    return figure
