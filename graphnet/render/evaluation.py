"""Charts of a model's answers against the truth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from graphnet.render.figures import COLOURS, brief, new_figure
from graphnet.render.labels import FAINT_INK, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CLASSES = 20
_MOST_COLUMNS = 25
_MOST_POINTS = 1500


def confusion(truth: NDArray[Any], answers: NDArray[Any], labels: Sequence[object]) -> Figure:
    """The confusion matrix of class numbers. Of many classes, the least confused are merged."""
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
    """Charts of the truth against the answers, and of the errors."""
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


def precision_recall(
    truth: NDArray[np.bool_], chances: NDArray[Any], names: Sequence[str]
) -> Figure:
    """A curve for each column of the two [rows, classes] arrays, with its chance level."""
    with new_figure(4.7, 4.2) as figure:
        axes = figure.add_subplot()
        for number, name in enumerate(names):
            recall, precision = precision_recall_points(truth[:, number], chances[:, number])
            area = np.diff(recall, prepend=0) @ precision
            some = np.unique(np.geomspace(1, len(recall), _MOST_POINTS).round().astype(int)) - 1
            points = np.r_[0, recall[some]], np.r_[precision[0], precision[some]]
            label = f"{brief(name, 20)}: AP {area:.3f}"
            axes.step(*points, where="pre", color=f"C{number}", linewidth=1.4, label=label)
            axes.axhline(truth[:, number].mean(), color=f"C{number}", linewidth=0.8, linestyle=":")
        _finish_unit_square(axes, "recall", "precision")
    return figure


def precision_recall_points(
    truth: NDArray[np.bool_], chances: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The recall and the precision at each distinct threshold, from the highest down."""
    order = np.argsort(-chances, kind="stable")
    last_of_ties = np.flatnonzero(np.diff(chances[order], append=-np.inf))
    found = np.cumsum(truth[order])[last_of_ties]
    return found / found[-1], found / (last_of_ties + 1)


def calibration(truth: NDArray[np.bool_], chances: NDArray[Any], subject: str) -> Figure:
    """How often something was true, against the probability that it was given."""
    with new_figure(4.7, 4.2) as figure:
        axes = figure.add_subplot()
        stated, observed, counts = calibration_points(truth, chances)
        error = abs(stated - observed) @ counts / counts.sum()
        axes.axline((0, 0), slope=1, color=FAINT_INK, linewidth=0.8, linestyle="--")
        label = f"mean gap {error:.3f}; a dot's area is its rows"
        axes.plot(stated, observed, linewidth=1.2, label=label)
        axes.scatter(stated, observed, 8 + 160 * counts / counts.max(), alpha=0.7, linewidths=0)
        _finish_unit_square(axes, f"probability of {brief(subject, 28)}", "share that was right")
    return figure


def calibration_points(
    truth: NDArray[np.bool_], chances: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each tenth of the probabilities that has rows: their mean, the share true, the rows."""
    bins = np.searchsorted(np.linspace(0, 1, 11)[1:-1], chances)
    counts = np.bincount(bins)
    stated, observed = (
        np.bincount(bins, x)[counts > 0] / counts[counts > 0] for x in (chances, truth)
    )
    return stated, observed, counts[counts > 0]


def importance(rises: Mapping[str, float]) -> Figure:
    """A bar for each of the columns whose shuffling raises the loss most."""
    shown = sorted(rises, key=lambda name: -rises[name])[:_MOST_COLUMNS]
    with new_figure(6.4, 1.1 + 0.24 * len(shown)) as figure:
        axes = figure.add_subplot()
        bars = axes.barh(range(len(shown)), [rises[name] for name in shown], 0.72)
        axes.bar_label(bars, fmt="{:.2g}", padding=3, fontsize=8, color=FAINT_INK)
        axes.set_yticks(range(len(shown)), list(map(brief, shown)))
        axes.set_ylim(len(shown) - 0.4, -0.6)
        axes.margins(x=0.12)
        axes.tick_params(axis="y", length=0)
        rest = f" ({len(shown)} of {len(rises):,})" * (len(rises) > len(shown))
        axes.set_xlabel(f"rise in loss when the column is shuffled{rest}")
    return figure


def _finish_unit_square(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x_label, ylabel=y_label)
    axes.grid()
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, fontsize=8)
