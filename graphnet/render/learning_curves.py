"""Charts of a run, epoch by epoch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from graphnet.render.figures import COLOURS, brief, new_figure
from graphnet.text import is_main_metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ABBREVIATIONS = {"r2": "R²", "rmse": "RMSE", "mae": "MAE", "auc": "AUC", "f1": "F1"}
_MOST_MARKERS = 30
_MOST_IN_LEGEND = 12


def curves(series: Mapping[str, Sequence[float]]) -> Figure:
    """A panel for the losses, and one for each of the main metrics."""
    metrics = [name for name in series if is_main_metric(name) and name not in ("loss", "val_loss")]
    rows = ceil((1 + len(metrics)) / 3)
    columns = ceil((1 + len(metrics)) / rows)
    with new_figure(9.6 if metrics else 6.4, 3.2 * rows) as figure:
        axes = figure.add_subplot(rows, columns, 1)
        _line(axes, series["loss"], COLOURS[0], "training")
        if "val_loss" in series:
            _line(axes, series["val_loss"], COLOURS[1], "validation")
            axes.legend()
        _finish(axes, "loss")
        for number, name in enumerate(metrics, 2):
            axes = figure.add_subplot(rows, columns, number)
            _line(axes, series[name], COLOURS[1], name)
            _finish(axes, metric_title(name.replace("val_", "validation_", 1)))
            if name.endswith("accuracy"):
                axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    return figure


def gradient_norms(norms: Mapping[int, Mapping[str, float]]) -> Figure:
    """A line for each layer, dark at the inputs and light at the outputs."""
    from matplotlib import colormaps

    layers = list(dict.fromkeys(layer for each in norms.values() for layer in each))
    colours = colormaps["viridis"](np.linspace(0, 0.75, len(layers)))
    with new_figure(9.6, 3.4) as figure:
        axes = figure.add_subplot()
        marker = "o" if len(norms) <= _MOST_MARKERS else ""
        lines = []
        for layer, colour in zip(layers, colours, strict=True):
            values = [each.get(layer, np.nan) for each in norms.values()]
            lines += axes.plot(list(norms), values, color=colour, marker=marker, ms=3, lw=1.4)
        named = np.linspace(0, len(layers) - 1, min(len(layers), _MOST_IN_LEGEND)).round()
        shown = [(lines[number], brief(layers[number])) for number in named.astype(int)]
        figure.legend(*zip(*shown, strict=True), loc="outside right center")
        _finish(axes, "norm of the gradient")
    return figure


def metric_title(name: str) -> str:
    *head, last = name.split("_")
    return brief(" ".join([*head, _ABBREVIATIONS.get(last, last)]))


def _line(axes: Axes, values: Sequence[float], colour: str, label: str) -> None:
    marker = "o" if len(values) <= _MOST_MARKERS else ""
    epochs = range(1, len(values) + 1)
    axes.plot(epochs, values, color=colour, label=label, marker=marker, ms=3, lw=1.4)


def _finish(axes: Axes, quantity: str) -> None:
    """Labels the axes, with a log scale if the values span more than a power of ten."""
    values = np.concatenate([line.get_ydata() for line in axes.lines])
    positive = values[values > 0]
    if positive.size and not (values < 0).any() and positive.max() > 10 * positive.min():
        axes.set_yscale("log")
        if positive.max() < 300 * positive.min():
            axes.locator_params("y", subs=(1, 2, 5))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.locator_params("x", integer=True, min_n_ticks=1, nbins=6)
    axes.set(xlabel="epoch", ylabel=quantity)
    axes.grid()
