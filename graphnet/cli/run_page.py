"""What `train --report` measures, and puts on its page."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from graphnet.cli.display import metric_cells
from graphnet.cli.holdout import Holdout
from graphnet.data import Dataset
from graphnet.model import History, Model, Report
from graphnet.model.fit import Callback
from graphnet.model.inspection import health
from graphnet.render import answers, charts, curves, draw_saliency, preview
from graphnet.render.figures import figure_svg
from graphnet.render.files import lay_out, write_picture
from graphnet.render.page import Section, Table, page
from graphnet.state import inference
from graphnet.state.heads import Head
from graphnet.state.model_state import ModelState
from graphnet.text import cell_text, counted

_EACH_EPOCH_UNTIL = 50  # From then on, gradients are measured ever more rarely.
_MOST_ANSWERS = 2**22  # numbers, that the charts of the answers are made from


def gradient_watcher(data: Dataset) -> Callback:
    def measure(model: Model, history: History) -> None:
        epoch, core = len(history.loss), model._state
        if epoch > max(history.gradient_norms, default=0) * (1 + 1 / _EACH_EPOCH_UNTIL):
            history.gradient_norms[epoch] = health.gradient_norms(core, health.sample(core, data))

    return measure


def write_page(path: Path, title: str, model: Model, history: History, parts: Holdout) -> None:
    metrics = model.evaluate(parts.judged)
    if not model.backend.ranks.is_first:
        return
    figures = dict(zip(map(curves.metric_title, metrics), metric_cells(metrics), strict=True))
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
    train, counters = model.spec.train, model._state.counters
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
        picture = figure_svg(curves.curves(history.series))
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
        labels = ["no", "yes"] if head.is_multi_label else inference.classes_of(core, head)
        picture = figure_svg(answers.confusion(*numbers, labels))
        return Section(f"Confusion matrix{suffix}", text, pictures=[picture])
    if encoding:
        truth, found = (encoding.in_units(head.target, values) for values in (truth, found))
    name = encoding.target if encoding and encoding.target else head.target
    picture = figure_svg(answers.residuals(truth.ravel(), found.ravel(), name))
    return Section(f"Residuals{suffix}", text, pictures=[picture])


def _gradients(history: History) -> Section:
    norms = history.gradient_norms
    text = "Each layer's gradient before clipping, on the same training rows each time. "
    verdict = "No dead ReLUs, saturated sigmoids or vanishing gradients were found."
    pictures = [figure_svg(curves.gradient_norms(norms))] if any(norms.values()) else []
    text = text * bool(pictures) + verdict * (not history.findings)
    return Section("Gradient norms", text, history.findings, pictures)


def _pass_report(model: Model) -> Iterator[Section]:
    if (report := model.report) is None:
        return
    if "saliency" not in report.details:
        yield Section(report.title, tables=[_table(report.rows)], folded=[("All", str(report))])
        return
    found = report.model_dump()
    figures = [charts.sparsity([found], "")]
    if "ranking" in report.summary:
        figures.append(charts.features(found, ""))
    yield Section(
        f"Pruning: {report.title}",
        _pruning_sentence(report),
        pictures=list(map(figure_svg, figures)),
        tables=[_table(report.summary["costs"]), _table(report.summary["layers"])],
        folded=[("Every round", str(report))],
    )


def _pruning_sentence(report: Report) -> str:
    goal, asked, reached = (cell_text(report.summary[key]) for key in ("goal", "asked", "reached"))
    level, rounds = report.summary["level"], counted(len(report.rows) - 1, "round")
    return f"Removed {level}s in {rounds}, until {goal} was {reached} ({asked} was asked for)."


def _graph(model: Model) -> Section:
    graph, report = model.layers, model.report
    picture, text = preview(graph, model.masks), ""
    pictures = [picture] if picture else []
    if not picture:
        text = "It is too large to show here: draw it with graphnet render."
    elif report and "saliency" in report.details:
        text = "On the right, the weights that pruning has left, by their saliency."
        pictures.append(lay_out(draw_saliency(graph, report.model_dump()), "svg").decode())
    return Section("Graph", text, pictures=pictures, folded=[("The spec", model.spec.to_json())])


def _table(records: Sequence[Mapping[str, Any]]) -> Table:
    header = list(dict.fromkeys(key for record in records for key in record))
    numbers = [key for key in header if not isinstance(records[0].get(key), str)]
    return Table(header, [[_cell(each.get(key)) for key in header] for each in records], numbers)


def _cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else cell_text(value)
