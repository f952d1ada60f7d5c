"""Pictures of what pruning found. They are drawn from a model's report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import graphnet as gn
from graphnet_passes.obd.report import watched_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "os^Dv"
_FAINT, _REMOVED = "#5b6472", "#c3c9d2"
_MOST_FEATURES = 30
_LONGEST_NAME = 32
_LEAST_SPAN = 0.03
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_ADVICE = (
    "Prune it first, or have it only ranked: with --data DATA, or by "
    'model.apply("obd", x, y, remove=0{}).'
)


class _SaliencyView(gn.View):
    """Shows saliencies, which can also be measured without pruning."""

    needs = f"a report of obd. {_ADVICE.format('')}"
    level: ClassVar[str] = "weight"

    def accepts(self, model: gn.Model) -> bool:
        return _is_pruned(model)

    def prepare(self, model: gn.Model, data: Path, target: str | list[str] | None) -> gn.Model:
        return model.apply("obd", data, target, level=self.level, remove=0, retrain_epochs=0)


@gn.register("saliency")
class Saliency(_SaliencyView, gn.Overlay):
    """Each layer's share of the saliency as a colour, and its weights as a histogram."""

    def caption(self, model: gn.Model) -> str:
        # The Surgeon's reports hold h · w² / 2, which every weight has.
        criterion = _report(model).summary["criterion"]
        return f"histograms of saliency, by {'obd' if criterion == 'obs' else criterion}"

    def annotate(self, model: gn.Model) -> dict[str, gn.Annotation]:
        profiles, arrays = _report(model).details["saliency"], model.layers.arrays
        by_node = defaultdict(list)
        for name in filter(profiles.__contains__, arrays):
            by_node[arrays[name].node].append(name)
        sums = {node: sum(abs(profiles[name]["sum"]) for name in by_node[node]) for node in by_node}
        total, most = sum(sums.values()) or 1, max(sums.values(), default=0) or 1

        annotations = {}
        for node, names in by_node.items():
            counts = np.sum([profiles[name]["counts"] for name in names], axis=0)
            size = sum(prod(arrays[name].dims) for name in names)
            notes = (
                f"{counts.sum():,} of {size:,} weights ({100 * counts.sum() / size:.3g}%)",
                f"{sums[node] / total:.0%} of the saliency",
            )
            low, high = (f"{n:d}".translate(_SUPERSCRIPTS) for n in profiles[names[0]]["powers"])
            ticks = f"≤ 10{low}", f"10{high}"
            annotations[node] = gn.Annotation(notes, sums[node] / most, counts.tolist(), ticks)
        return annotations


@gn.register("sparsity")
class Sparsity(gn.Chart):
    """A curve for each model: its metric after each round, against the share that is left."""

    needs = "a report of obd. Prune it first."
    is_default = True

    def accepts(self, model: gn.Model) -> bool:
        return _is_pruned(model)

    def caption(self, model: gn.Model) -> str:
        report = _report(model)
        summary, rounds = report.summary, len(report.rows) - 1
        return (
            f"Removed {summary['level']}s in {rounds} round{'s' * (rounds != 1)}, until "
            f"{summary['goal']} was {summary['reached']:,} ({summary['asked']:,} was asked for)."
        )

    def draw(self, figure: Figure, models: Sequence[gn.Model]) -> None:
        first, *_ = reports = list(map(_report, models))
        metric = next(iter(watched_metrics(first.rows[0])), "loss")
        if any(metric not in report.rows[0] for report in reports):
            raise gn.GraphnetError("these models have different metrics, so they share no chart.")
        is_share = metric.endswith("accuracy")
        shown = ("{:.2f}%" if is_share else "{:.3f}").format
        axes = figure.add_subplot()
        for number, report in enumerate(reports):
            rows = [row for row in report.rows if not row.get("undone")]
            shares = [100 * row["left"] / rows[0]["left"] for row in rows]
            values = [row[metric] * (100 if is_share else 1) for row in rows]
            style: dict[str, Any] = {"color": f"C{number}", "marker": _MARKERS[number % 5]}
            label = f"{_criterion(report)}: {shown(values[-1])} with {shares[-1]:.3g}% left"
            axes.plot(shares, values, linewidth=1.4, markersize=3, zorder=9 - number / 9, **style)
            axes.plot(shares[-1], values[-1], label=label, mec="white", ms=8, **style)
        start = f"unpruned: {shown(values[0])}"
        axes.axhline(values[0], color=_FAINT, linewidth=0.8, linestyle=":", label=start)
        _show_shares_left(axes, first.summary["level"])
        title = metric.removesuffix("r2").replace("_", " ") + "R²" * (not is_share)
        axes.set_ylabel(f"{first.summary['measured_on']} {_label(title)}")
        _show_metric(axes, is_share)
        axes.set_title(_label(models[0].spec.name or ""))
        axes.grid()
        figure.legend(loc="outside lower center", ncols=2)


@gn.register("features")
class Features(_SaliencyView, gn.Chart):
    """A bar for each of the most salient features."""

    needs = "a ranking of its features. " + _ADVICE.format(', level="feature"')
    level = "feature"

    def accepts(self, model: gn.Model) -> bool:
        return _is_pruned(model) and "ranking" in _report(model).summary

    def draw(self, figure: Figure, models: Sequence[gn.Model]) -> None:
        if len(models) > 1:
            raise gn.GraphnetError(f"the chart 'features' cannot show {len(models)} models.")
        report = _report(models[0])
        ranking = report.summary["ranking"]
        shown = ranking[:_MOST_FEATURES]
        total = sum(abs(row["saliency"]) for row in ranking) or 1
        several_inputs = len({row["input"] for row in ranking}) > 1
        figure.set_figheight(1.3 + 0.24 * len(shown))
        axes = figure.add_subplot()
        for kept, label, colour in (True, "kept", "C0"), (False, "removed", _REMOVED):
            bars = {
                place: 100 * row["saliency"] / total
                for place, row in enumerate(shown)
                if row["kept"] == kept
            }
            if bars:
                drawn = axes.barh(list(bars), list(bars.values()), 0.72, color=colour, label=label)
                axes.bar_label(drawn, fmt="{:.1f}%", padding=3, fontsize=8, color=_FAINT)
        axes.set_yticks(range(len(shown)), [_feature_name(row, several_inputs) for row in shown])
        axes.set_ylim(len(shown) - 0.4, -0.6)
        axes.margins(x=0.1)
        axes.tick_params(axis="y", length=0)
        axes.set_xlabel(f"share of the saliency before pruning ({_criterion(report)})")
        axes.xaxis.set_major_formatter("{x:g}%")
        rest = f" ({len(shown)} of {len(ranking):,} features)" if len(ranking) > len(shown) else ""
        axes.set_title(_label(models[0].spec.name or "") + rest)
        if not all(row["kept"] for row in ranking):
            axes.legend(loc="lower right")


def _report(model: gn.Model) -> gn.Report:
    return model.report or gn.Report()


def _is_pruned(model: gn.Model) -> bool:
    return "saliency" in _report(model).details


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


def _criterion(report: gn.Report) -> str:
    name = str(report.summary["criterion"])
    return name.upper() if name in ("obd", "obs") else name


def _feature_name(row: Mapping[str, Any], with_input: bool) -> str:
    feature = str(row["feature"])
    return _label(f"{row['input']}[{feature}]" if with_input or feature.isdigit() else feature)


def _label(name: str) -> str:
    """Short, and without the control characters that would spoil an SVG."""
    text = name if name.isprintable() else ascii(name)[1:-1]
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"
