"""Charts of what pruning did. They are drawn from reports, as `Report.model_dump` gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphnet.render.curves import metric_title
from graphnet.render.figures import COLOURS, brief, new_figure
from graphnet.render.labels import FAINT_INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "os^Dv"
_REMOVED = "#c3c9d2"
_MOST_FEATURES = 30
_LEAST_SPAN = 0.03


def sparsity(reports: Sequence[Mapping[str, Any]], title: str) -> Figure:
    """A curve for each report: its metric after each round, against the share that is left."""
    first = reports[0]
    metric = next(name for name in first["rows"][0] if name.endswith(("accuracy", "r2")))
    is_share = metric.endswith("accuracy")
    shown = ("{:.2f}%" if is_share else "{:.3f}").format
    with new_figure(6.4, 4.3) as figure:
        axes = figure.add_subplot()
        for number, report in enumerate(reports):
            rows = [row for row in report["rows"] if not row.get("undone")]
            shares = [100 * row["left"] / rows[0]["left"] for row in rows]
            values = [row[metric] * (100 if is_share else 1) for row in rows]
            look: dict[str, Any] = {"color": COLOURS[number % 5], "marker": _MARKERS[number % 5]}
            label = f"{_criterion(report)}: {shown(values[-1])} with {shares[-1]:.3g}% left"
            axes.plot(shares, values, linewidth=1.4, markersize=3, zorder=9 - number / 9, **look)
            axes.plot(shares[-1], values[-1], label=label, mec="white", ms=8, **look)
        start = f"unpruned: {shown(values[0])}"
        axes.axhline(values[0], color=FAINT_INK, linewidth=0.8, linestyle=":", label=start)
        _show_shares_left(axes, first["summary"]["level"])
        axes.set_ylabel(f"{first['summary']['measured_on']} {metric_title(metric)}")
        _show_metric(axes, is_share)
        axes.set_title(title)
        axes.grid()
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def features(report: Mapping[str, Any], title: str) -> Figure:
    """A bar for each of the most salient features."""
    ranking = report["summary"]["ranking"]
    shown = ranking[:_MOST_FEATURES]
    total = sum(abs(row["saliency"]) for row in ranking) or 1
    several_inputs = len({row["input"] for row in ranking}) > 1
    with new_figure(6.4, 1.3 + 0.24 * len(shown)) as figure:
        axes = figure.add_subplot()
        for kept, label, colour in (True, "kept", COLOURS[0]), (False, "removed", _REMOVED):
            bars = {
                place: 100 * row["saliency"] / total
                for place, row in enumerate(shown)
                if row["kept"] == kept
            }
            if bars:
                drawn = axes.barh(list(bars), list(bars.values()), 0.72, color=colour, label=label)
                axes.bar_label(drawn, fmt="{:.1f}%", padding=3, fontsize=8, color=FAINT_INK)
        axes.set_yticks(range(len(shown)), [_feature_name(row, several_inputs) for row in shown])
        axes.set_ylim(len(shown) - 0.4, -0.6)
        axes.margins(x=0.1)
        axes.tick_params(axis="y", length=0)
        axes.set_xlabel(f"share of the saliency before pruning ({_criterion(report)})")
        axes.xaxis.set_major_formatter("{x:g}%")
        rest = f" ({len(shown)} of {len(ranking):,} features)" if len(ranking) > len(shown) else ""
        axes.set_title(title + rest)
        if not all(row["kept"] for row in ranking):
            axes.legend(loc="lower right")
    return figure


def _show_shares_left(axes: Axes, level: str) -> None:
    axes.set_xscale("log")
    least, most = axes.get_xlim()
    shares = [digit * 10.0**power for power in range(-6, 3) for digit in (1, 2, 5)]
    ticks = [share for share in shares if least <= share <= 100]
    ticks = ticks if len(ticks) > 2 else [share for share in range(100, 0, -10) if least <= share]
    axes.set_xticks(ticks, [f"{share:g}%" for share in ticks])
    axes.minorticks_off()
    axes.set_xlim(most, least)
    axes.set_xlabel(f"{level}s left")


def _show_metric(axes: Axes, is_share: bool) -> None:
    """The axis spans some points at least, so that a row or two of noise looks like no more."""
    low, high = axes.dataLim.intervaly
    span = _LEAST_SPAN * (100 if is_share else 1)
    if high - low < span:
        axes.set_ylim(high - span, high + span / 15)
    elif is_share and low < 90 < high:
        _spread_high_accuracies(axes, low, high)
    if is_share:
        axes.yaxis.set_major_formatter("{x:g}%")


def _spread_high_accuracies(axes: Axes, low: float, high: float) -> None:
    """On a log scale of the error, 98% and 97% stay apart even beside a curve that collapses."""

    def spread(accuracy: Any) -> Any:
        return -np.log(np.maximum(101 - accuracy, 0.1))

    bottom, top = 101 - (101 - low) * 1.15, 101 - (101 - high) / 1.15
    axes.set_yscale("function", functions=(spread, lambda y: 101 - np.exp(-y)))
    axes.set_yticks([20, 50, 70, 80, 90, 93, 95, 97, 98, 99, 100])
    axes.set(ylim=(bottom, top), ylabel=f"{axes.get_ylabel()} (log-error scale)")


def _criterion(report: Mapping[str, Any]) -> str:
    name = str(report["summary"]["criterion"])
    return "OBD" if name == "obd" else name


def _feature_name(row: Mapping[str, Any], with_input: bool) -> str:
    feature = str(row["feature"])
    return brief(f"{row['input']}[{feature}]" if with_input or feature.isdigit() else feature)
