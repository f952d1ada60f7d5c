"""What `train --report` measures, and puts on its page."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from graphnet.cli.display import metric_cells
from graphnet.cli.holdout import Holdout
from graphnet.data import Dataset
from graphnet.model import Model
from graphnet.model.pictures import chart_figure, render, views_of
from graphnet.plugin import Chart, Overlay
from graphnet.render import evaluation, learning_curves, preview
from graphnet.render.figures import figure_svg
from graphnet.render.files import lay_out, write_picture
from graphnet.render.page import Section, Table, page
from graphnet.state import inference
from graphnet.state.heads import Head
from graphnet.state.model_state import ModelState
from graphnet.text import cell_text, counted
from graphnet.train.callbacks import Hook
from graphnet.train.history import History

_EACH_EPOCH_UNTIL = 50  # From then on, gradients are measured ever more rarely.
_MOST_ANSWERS = 2**22  # numbers, that the charts of the answers are made from


def gradient_watcher(data: Dataset) -> Hook:
    def measure(model: Model, history: History) -> None:
        epoch = len(history.loss)
        if epoch > max(history.gradient_norms, default=0) * (1 + 1 / _EACH_EPOCH_UNTIL):
            history.gradient_norms[epoch] = model.gradient_norms(data)

    return measure


def write_page(path: Path, title: str, model: Model, history: History, parts: Holdout) -> None:
    metrics = model.evaluate(parts.judged)
    if not model.backend.ranks.is_first:
        return
    figures = dict(
        zip(map(learning_curves.metric_title, metrics), metric_cells(metrics), strict=True)
    )
    figures["parameters"] = f"{model.costs.parameters:,}"
    sections = [
        *_training(history),
        *(_answers(model._state, head, parts) for head in model._state.heads),
        _gradients(history),
        *_pass_report(model),
        _graph(model),
    ]
    html = page(title, _lead(model, history, parts), figures, sections)
    write_picture(path, html.encode(errors="backslashreplace"))


def _lead(model: Model, history: History, parts: Holdout) -> str:
    train, counters = model.spec.train, model.train_state
    optimizers = ", then ".join(f"{each.name} at {each.plugin.lr:g}" for each in train.optimizers)
    length = f"{counted(counters.epochs_begun, 'epoch')} ({counted(counters.run_steps, 'step')})"
    rule = f", stopped by {history.stopped_by}" if counters.stopped else ""
    return (
        f"Trained on {counted(parts.train.rows, 'row')} for {length}{rule}, with {optimizers}, "
        f"batches of {train.batch_size:,} and seed {train.seed}. Measured on {parts.description}."
    )


def _training(history: History) -> Iterator[Section]:
    if history.loss:
        text = "The training loss is each epoch's mean, with dropout and penalties."
        picture = figure_svg(learning_curves.curves(history.series))
        yield Section("Training", text, pictures=[picture], folded=[("Every epoch", str(history))])


def _answers(core: ModelState, head: Head, parts: Holdout) -> Section:
    judged = core.intake.examples(parts.judged)  # without the features that were pruned
    data = judged.take(slice(max(_MOST_ANSWERS // prod(head.dims), 1)))
    text = f"On {parts.description}."
    if data.rows < parts.judged.rows:
        text = f"On the first {data.rows:,} of {parts.description}."
    found = inference.node_values(core, data, (head.node,))[head.node]
    is_given = head.target in core.graph.targets
    truth = (data.targets if is_given else inference.node_values(core, data, (head.target,)))[
        head.target
    ]
    suffix, encoding = f" of {head.node}" * (len(core.heads) > 1), core.intake.encoding
    if head.classifies:
        if head.task != "classes":
            truth = truth > (0.5 if head.task == "binary" else 0)
        elif head.target not in data.labels:
            truth = truth.argmax(axis=-1)
        numbers = truth.astype(np.int64).ravel(), head.class_numbers(found).ravel()
        labels = ["no", "yes"] if head.is_multi_label else core.classes(head)
        picture = figure_svg(evaluation.confusion(*numbers, labels))
        return Section(f"Confusion matrix{suffix}", text, pictures=[picture])
    if encoding:
        truth, found = (encoding.in_units(head.target, values) for values in (truth, found))
    name = encoding.target if encoding and encoding.target else head.target
    picture = figure_svg(evaluation.residuals(truth.ravel(), found.ravel(), name))
    return Section(f"Residuals{suffix}", text, pictures=[picture])


def _gradients(history: History) -> Section:
    norms = history.gradient_norms
    text = "Each layer's gradient before clipping, on the same training rows each time. "
    verdict = "No dead ReLUs, saturated sigmoids or vanishing gradients were found."
    pictures = [figure_svg(learning_curves.gradient_norms(norms))] if any(norms.values()) else []
    text = text * bool(pictures) + verdict * (not history.findings)
    return Section("Gradient norms", text, history.findings, pictures)


def _pass_report(model: Model) -> Iterator[Section]:
    if (report := model.report) is None:
        return
    charts = [chart for chart in views_of(Chart).values() if chart.accepts(model)]
    records = [value for value in report.summary.values() if _is_short_table(value)]
    yield Section(
        report.title,
        " ".join(chart.caption(model) for chart in charts),
        pictures=[figure_svg(chart_figure(chart, [model])) for chart in charts],
        tables=list(map(_table, records or filter(None, [report.rows]))),
        folded=[("The whole report", str(report))],
    )


def _is_short_table(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {dict} and len(value) <= 30


def _graph(model: Model) -> Section:
    picture, spec = preview(model.layers, model.masks), [("The spec", model.spec.to_json())]
    if not picture:
        text = "It is too large to show here: draw it with graphnet render."
        return Section("Graph", text, folded=spec)
    overlays = [name for name, view in views_of(Overlay).items() if view.accepts(model)]
    annotated = (lay_out(render(model, view=name), "svg").decode() for name in overlays)
    return Section("Graph", pictures=[picture, *annotated], folded=spec)


def _table(records: Sequence[Mapping[str, Any]]) -> Table:
    header = list(dict.fromkeys(key for record in records for key in record))
    numbers = [key for key in header if not isinstance(records[0].get(key), str)]
    return Table(header, [[_cell(each.get(key)) for key in header] for each in records], numbers)


def _cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else cell_text(value)
