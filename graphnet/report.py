"""The HTML page about a run: `graphnet train --report`, and `gn.write_report`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphnet.data import Dataset
from graphnet.errors import GraphnetError
from graphnet.files import PathName
from graphnet.graph.losses import last_op
from graphnet.ir.sizes import value_of
from graphnet.model.model import Model
from graphnet.model.pictures import chart_figure, render, views_of
from graphnet.plugin import Chart, Overlay
from graphnet.render import evaluation, learning_curves, preview
from graphnet.render.figures import figure_svg
from graphnet.render.files import lay_out, write_picture
from graphnet.render.page import Score, Section, Table, page
from graphnet.state.answers import Answer
from graphnet.text import cell_text, counted, metric_text
from graphnet.train.evaluation import Metrics
from graphnet.train.history import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EACH_EPOCH_UNTIL = 50  # From then on, gradients are measured ever more rarely.
_MOST_VALUES = 2**22  # of answers or activations, held at once
_MOST_CURVES = 5  # of classes, or of targets
_RELU_ROWS = 1024
# Importance runs the model for each column, so more columns get fewer rows.
_MOST_COLUMNS, _IMPORTANCE_ROWS_IN_ALL, _MOST_IMPORTANCE_ROWS = 500, 100_000, 5000
_LONGEST_TABLE = 30
_BASELINE = "The baseline always gives the commonest class, or the mean."


def gradient_recorder(data: Dataset) -> Callable[[Model, History], None]:
    """Returns a callback for `fit` that records each layer's gradient norm on `data`.

    `write_report` then charts them.
    """

    def record(model: Model, history: History) -> None:
        epoch = len(history.loss)
        if epoch > max(history.gradient_norms, default=0) * (1 + 1 / _EACH_EPOCH_UNTIL):
            history.gradient_norms[epoch] = model.gradient_norms(data)

    return record


def write_report(
    path: PathName,
    model: Model,
    history: History,
    train: Dataset,
    validation: Dataset | None = None,
    title: str = "",
) -> None:
    """Writes one self-contained HTML page about the run that gave `history`, to `path`.

    It evaluates the model on `validation`, or else on `train`. Under MPI every rank must call it,
    and the first writes.
    """
    train, judged = model.dataset(train), model.dataset(validation or train)
    rows = counted(judged.rows, "held-out row" if validation else "training row")
    metrics, importance = model.evaluate(judged), _importance(model, judged)
    if not model.backend.ranks.is_first:
        return
    sections = [
        *_training(history),
        *_answers(model, judged, rows),
        *_columns(importance),
        _health(model, history, train),
        *_pass_report(model),
        _graph(model),
    ]
    lead = f"{_settings(model, history, train)} Measured on {rows}. {_BASELINE}"
    scores = _scores(model, metrics, model.baseline(judged))
    html = page(title or model.spec.name or "model", lead, scores, sections)
    write_picture(Path(path), html.encode(errors="backslashreplace"))


def write_pass_report(path: PathName, model: Model) -> None:
    """Writes one HTML page with the report of the pass that made `model`, and its charts."""
    if model.report is None:
        raise GraphnetError("this model has no report: no pass has made one for it.")
    if model.backend.ranks.is_first:
        html = page(model.spec.name or "model", "", [], list(_pass_report(model)))
        write_picture(Path(path), html.encode(errors="backslashreplace"))


def _settings(model: Model, history: History, data: Dataset) -> str:
    train, state = model.spec.train, model.train_state
    optimizers = ", then ".join(f"{each.name} at {each.plugin.lr:g}" for each in train.optimizers)
    length = f"{counted(state.epochs_begun, 'epoch')} ({counted(state.run_steps, 'step')})"
    rule = f", stopped by {history.stopped_by}" if state.stopped else ""
    return (
        f"Trained on {counted(data.rows, 'row')} for {length}{rule}, with {optimizers}, "
        f"batches of {train.batch_size:,} and seed {train.seed}."
    )


def _scores(model: Model, metrics: Metrics, baseline: Metrics) -> list[Score]:
    notes = {name: f"baseline {metric_text(name, value)}" for name, value in baseline.items()}
    notes |= {name: f"undefined, since {why}" for name, why in metrics.undefined.items()}
    title = learning_curves.metric_title
    return [
        *(
            Score(title(name), metric_text(name, metrics.get(name)), notes.get(name, ""))
            for name in [*metrics, *metrics.undefined]
        ),
        Score("parameters", f"{model.costs.parameters:,}"),
    ]


def _training(history: History) -> Iterator[Section]:
    if history.loss:
        text = "The training loss is each epoch's mean, with dropout and penalties."
        picture = figure_svg(learning_curves.curves(history.series))
        yield Section("Training", text, pictures=[picture], folded=[("Every epoch", str(history))])


def _answers(model: Model, judged: Dataset, rows: str) -> Iterator[Section]:
    data = judged.take(slice(_rows_at_once(model, judged, [head.node for head in model.heads])))
    text = f"On the first {data.rows:,} of {rows}." if data.rows < judged.rows else f"On {rows}."
    for answer in model.answers(data):
        head, truth = answer.head, answer.truth
        if truth is None:
            continue
        suffix = f" of {head.node}" * (len(model.heads) > 1)
        if head.classifies:
            labels = ["no", "yes"] if head.is_multi_label else answer.classes
            figure = evaluation.confusion(truth.ravel(), answer.class_numbers().ravel(), labels)
            yield Section(f"Confusion matrix{suffix}", text, pictures=[figure_svg(figure)])
            yield _probabilities(answer, truth, suffix)
        else:
            pictures = list(map(figure_svg, _residuals(model, answer, truth)))
            yield Section(f"Residuals{suffix}", text, pictures=pictures)


def _residuals(model: Model, answer: Answer, truth: Any) -> Iterator["Figure"]:
    """A chart of residuals for each target column, since each has its own units."""
    names = model.encoding.target_names if model.encoding and len(model.heads) == 1 else []
    if len(names) != prod(answer.head.dims):
        names = [answer.head.target]
    true, given = (x.reshape(-1, len(names)).T for x in (truth, answer.values))
    return map(evaluation.residuals, true[:_MOST_CURVES], given, names)


def _probabilities(answer: Answer, truth: Any, suffix: str) -> Section:
    """Precision, recall and calibration. Of many classes, only the rarest get a curve."""
    chances = answer.probabilities
    if answer.head.is_multi_label:
        chances, is_true, names = chances.reshape(-1, 1), truth.reshape(-1, 1) > 0, ["yes"]
    else:
        chances, names = chances.reshape(-1, len(answer.classes)), list(map(str, answer.classes))
        is_true = truth.reshape(-1, 1) == np.arange(len(names))
    counts = is_true.sum(0)
    if len(names) > 2:
        shown = sorted(np.flatnonzero(counts).tolist(), key=counts.__getitem__)[:_MOST_CURVES]
        chosen, subject = (np.arange(len(chances)), chances.argmax(1)), "the class given"
    else:
        positive = answer.positive if len(names) == 2 else 0
        shown = [positive] if counts[positive] else []
        chosen, subject = (np.arange(len(chances)), np.array(positive)), names[positive]
    figures = [evaluation.calibration(is_true[chosen], chances[chosen], subject)]
    text = "Probabilities that can be taken at their word lie on the diagonal."
    if shown:
        curves = is_true[:, shown], chances[:, shown], [names[number] for number in shown]
        figures.insert(0, evaluation.precision_recall(*curves))
        some = f" for the {len(shown)} rarest classes" * (2 < len(names) > len(shown))
        text = f"Precision against recall at every threshold{some}; chance is dotted. {text}"
    return Section(f"Probabilities{suffix}", text, pictures=list(map(figure_svg, figures)))


def _importance(model: Model, data: Dataset) -> dict[str, float]:
    """The importance of a table's columns. Empty for other data, and where it would take long."""
    columns = len(model.features)
    if not 0 < columns <= _MOST_COLUMNS or data.rows < 2:
        return {}
    rows = min(_IMPORTANCE_ROWS_IN_ALL // columns, _MOST_IMPORTANCE_ROWS)
    rises = model.importance(data, repeats=3, max_rows=rows)
    return {str(column): rise for column, rise in rises.items()}


def _columns(importance: Mapping[str, float]) -> Iterator[Section]:
    if importance:
        text = (
            "How much the model leans on each column. Columns that say the same share the credit."
        )
        yield Section("Columns", text, pictures=[figure_svg(evaluation.importance(importance))])


def _health(model: Model, history: History, train: Dataset) -> Section:
    norms, findings = history.gradient_norms, history.findings or model.diagnose(train)
    pictures = [figure_svg(learning_curves.gradient_norms(norms))] if any(norms.values()) else []
    sentences = [
        "Each layer's gradient before clipping, on the same training rows each time."
        * len(pictures),
        "No layer is saturated, and no gradient vanishes." * (not findings),
    ]
    rows = np.unique(np.linspace(0, train.rows - 1, _RELU_ROWS).astype(int))
    relus = _dead_relus(model, train.take(rows))
    dead = [record for record in relus if record["dead"]]
    if dead:
        sentences.append(f"Some ReLU units are dead: they gave 0 on all of {len(rows):,} rows.")
    elif relus:
        sentences.append("No ReLU unit is dead.")
    tables = [_table(dead)] if dead else []
    return Section("Gradient norms", " ".join(sentences), findings, pictures, tables)


def _dead_relus(model: Model, data: Dataset) -> list[dict[str, Any]]:
    """Counts each layer's dead units, also where `diagnose` would take them for normal."""
    nodes = model.layers.nodes
    alive: dict[str, Any] = {node.name: False for node in nodes if last_op(node) == "relu"}
    step = _rows_at_once(model, data, list(alive))
    for start in range(0, data.rows if alive else 0, step):
        for name, x in model.activations(data.take(slice(start, start + step)), alive).items():
            x = np.concatenate(x) if isinstance(x, list) else x
            alive[name] |= x.any(axis=tuple(range(max(x.ndim - 1, 1))))
    return [
        {"layer": name, "ReLU units": int(units.size), "dead": int((~units).sum())}
        for name, units in alive.items()
    ]


def _rows_at_once(model: Model, data: Dataset, nodes: Sequence[str]) -> int:
    shapes = model.layers.shapes
    values = sum(np.max(value_of(prod(shapes[node]), data.sizes)) for node in nodes)
    return max(_MOST_VALUES // max(int(values), 1), 1)


def _pass_report(model: Model) -> Iterator[Section]:
    if (report := model.report) is None:
        return
    charts = [chart for chart in views_of(Chart).values() if chart.accepts(model)]
    tables = list(filter(_is_short_table, report.summary.values()))
    yield Section(
        report.title,
        " ".join(chart.caption(model) for chart in charts),
        pictures=[figure_svg(chart_figure(chart, [model])) for chart in charts],
        tables=list(map(_table, tables or filter(None, [report.rows]))),
        folded=[("The whole report", str(report))],
    )


def _graph(model: Model) -> Section:
    picture, spec = preview(model.layers, model.masks), [("The spec", model.spec.to_json())]
    if not picture:
        text = "It is too large to show here: draw it with graphnet render."
        return Section("Graph", text, folded=spec)
    overlays = [name for name, view in views_of(Overlay).items() if view.accepts(model)]
    annotated = (lay_out(render(model, view=name), "svg").decode() for name in overlays)
    return Section("Graph", pictures=[picture, *annotated], folded=spec)


def _is_short_table(value: object) -> bool:
    return (
        isinstance(value, list) and {*map(type, value)} == {dict} and len(value) <= _LONGEST_TABLE
    )


def _table(records: Sequence[Mapping[str, Any]]) -> Table:
    header = list(dict.fromkeys(key for record in records for key in record))
    numbers = [key for key in header if not isinstance(records[0].get(key), str)]
    return Table(header, [[_cell(each.get(key)) for key in header] for each in records], numbers)


def _cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else cell_text(value)
