"""Charts of what pruning did. They are drawn from reports, as `Report.model_dump` gives them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphnet.render.files import format_of, write_picture
from graphnet.render.labels import FAINT_INK, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHART_FORMATS = ("svg", "png", "pdf")

_COLOURS = ("#0b62a4", "#e08a00", "#7d8590", "#009e73", "#cc79a7")  # safe for colour-blind eyes
_MARKERS = "os^Dv"
_REMOVED = "#c3c9d2"
_MOST_FEATURES = 30
_LONGEST_NAME = 32
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.edgecolor": FAINT_INK,
    "axes.labelcolor": INK,
    "axes.titlelocation": "left",
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,  # A user's name may hold dollar signs.
}


def draw_sparsity(reports: Sequence[Mapping[str, Any]], title: str, path: Path) -> None:
    """A curve for each report: its metric after each round, against the share that is left."""
    first = reports[0]
    metric = next(name for name in first["rows"][0] if name.endswith(("accuracy", "r2")))
    is_share = metric.endswith("accuracy")
    with _chart(path, (6.4, 4.0)) as axes:
        for number, report in enumerate(reports):
            rows = [row for row in report["rows"] if not row.get("undone")]
            shares = [100 * row["left"] / rows[0]["left"] for row in rows]
            values = [row[metric] * (100 if is_share else 1) for row in rows]
            end = f"{values[-1]:.2f}%" if is_share else f"{values[-1]:.3f}"
            look = {"color": _COLOURS[number % 5], "marker": _MARKERS[number % 5]}
            criterion = report["summary"]["criterion"].replace("obd", "OBD")
            axes.plot(shares, values, linewidth=1.4, markersize=3, zorder=9 - number / 9, **look)
            axes.plot(
                shares[-1], values[-1], label=f"{criterion}: {end}", mec="white", ms=8, **look
            )
        axes.axhline(values[0], color=FAINT_INK, linewidth=0.8, linestyle=":", label="unpruned")
        _show_shares_left(axes, first["summary"]["level"])
        if is_share:
            _spread_high_accuracies(axes)
        name = metric.replace("_", " ").replace("r2", "R²")
        axes.set_ylabel(f"{first['summary']['measured_on']} {name}")
        axes.set_title(title)
        axes.grid()
        axes.legend(loc="lower left")


def draw_features(report: Mapping[str, Any], title: str, path: Path) -> None:
    """A bar for each of the most salient features."""
    ranking = report["summary"]["ranking"]
    shown = ranking[:_MOST_FEATURES]
    several_inputs = len({row["input"] for row in ranking}) > 1
    with _chart(path, (6.4, 1.3 + 0.24 * len(shown))) as axes:
        for kept, label, colour in (True, "kept", _COLOURS[0]), (False, "removed", _REMOVED):
            bars = {
                place: row["saliency"] for place, row in enumerate(shown) if row["kept"] == kept
            }
            if bars:
                drawn = axes.barh(list(bars), list(bars.values()), 0.72, color=colour, label=label)
                axes.bar_label(drawn, fmt="%.2g", padding=3, fontsize=8, color=FAINT_INK)
        axes.set_yticks(range(len(shown)), [_feature_name(row, several_inputs) for row in shown])
        axes.set_ylim(len(shown) - 0.4, -0.6)
        axes.margins(x=0.1)
        axes.tick_params(axis="y", length=0)
        axes.set_xlabel(f"saliency before pruning, by {report['summary']['criterion']}")
        rest = f" ({len(shown)} of {len(ranking):,} features)" if len(ranking) > len(shown) else ""
        axes.set_title(title + rest)
        if not all(row["kept"] for row in ranking):
            axes.legend(loc="lower right")


@contextmanager
def _chart(path: Path, inches: tuple[float, float]) -> Iterator[Axes]:
    suffix, content = format_of(path, CHART_FORMATS), BytesIO()
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        figure = Figure(inches, layout="constrained")
        yield figure.add_subplot()
        figure.savefig(content, format=suffix, dpi=200)
    write_picture(path, content.getvalue())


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


def _spread_high_accuracies(axes: Axes) -> None:
    """On a log scale of the error, 98% and 97% stay apart even beside a curve that collapses."""

    def spread(accuracy: Any) -> Any:
        return -np.log(np.maximum(101 - accuracy, 0.1))

    low, high = axes.dataLim.intervaly
    if low < 90 < high:
        axes.set_yscale("function", functions=(spread, lambda y: 101 - np.exp(-y)))
        axes.set_ylim(101 - (101 - low) * 1.15, 101 - (101 - high) / 1.15)
        ticks = (0, 50, 70, 80, 90, 93, 95, 96, 97, 98, 99, 100)
        axes.set_yticks(
            [tick for tick in ticks if axes.get_ylim()[0] <= tick <= axes.get_ylim()[1]]
        )
    axes.yaxis.set_major_formatter("{x:g}%")


def _feature_name(row: Mapping[str, Any], with_input: bool) -> str:
    feature = str(row["feature"])
    name = f"{row['input']}[{feature}]" if with_input or feature.isdigit() else feature
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
