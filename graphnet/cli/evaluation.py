"""The commands that judge a model: evaluate and explain."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import graphnet as gn
from graphnet.cli import options as opt
from graphnet.cli.display import note, show_json, show_table
from graphnet.cli.results import baseline_name, explain_positive_class
from graphnet.text import cell_text, counted, metric_text

_BAR_LENGTH = 30


def evaluate(
    model_file: opt.ModelFile,
    data: opt.Data,
    target: opt.Target = None,
    text: opt.TextColumns = None,
    backend: opt.BackendName = "numpy",
    precision: opt.Precision = None,
    threads: opt.Threads = None,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Measure a model on data, beside a baseline that ignores the inputs."""
    model = gn.load(
        model_file, backend=backend, threads=threads, precision=precision, comm=gn.launched_ranks()
    )
    examples = _test_data(model, data, target, text)
    metrics, baseline = model.evaluate(examples), model.baseline(examples)
    if json:
        show_json(
            {"rows": examples.rows, **metrics, "baseline": baseline, "undefined": metrics.undefined}
        )
        return
    header = [f"on {counted(examples.rows, 'row')}", "model", baseline_name(model)]
    rows = (
        [name, metric_text(name, value), metric_text(name, baseline.get(name))]
        for name, value in metrics.items()
    )
    show_table(header, rows, right=header[1:])
    explain_positive_class(model, baseline)


def explain(
    model_file: opt.ModelFile,
    data: opt.Data,
    target: opt.Target = None,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Shuffles of each column.")] = 5,
    max_rows: Annotated[
        int, typer.Option(min=2, metavar="N", help="Of more rows, a sample of this many is used.")
    ] = 10_000,
    backend: opt.BackendName = "numpy",
    precision: opt.Precision = None,
    threads: opt.Threads = None,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Rank the columns, or a text's tokens, by how much the loss rises when one is shuffled."""
    model = gn.load(
        model_file, backend=backend, threads=threads, precision=precision, comm=gn.launched_ranks()
    )
    examples = _test_data(model, data, target)
    rises = model.importance(examples, repeats=repeats, max_rows=max_rows)
    ranking = sorted(rises.items(), key=lambda pair: -pair[1])
    loss = model.evaluate(examples, metrics=())["loss"]
    subject = "token" if model.encoding and model.encoding.tokenizer else "column"
    if json:
        records = [{subject: column, "rise": rise} for column, rise in ranking]
        show_json({"rows": min(examples.rows, max_rows), "loss": loss, "importance": records})
        return
    note(f"The loss is {cell_text(loss)} on {counted(examples.rows, 'row')}.")
    largest = max(filter(np.isfinite, [*rises.values(), 0])) or 1
    rows = (
        [str(column), cell_text(rise), "█" * round(_BAR_LENGTH * min(max(0, rise / largest), 1))]
        for column, rise in ranking
    )
    show_table([subject, "rise in loss", ""], rows, right=["rise in loss"])


def _test_data(
    model: gn.Model, path: Path, target: list[str] | None, text: list[str] | None = None
) -> gn.Dataset:
    source = model.open_data(path, opt.target_columns(target), part="test")
    source.text_names = tuple(text or ())
    examples = model.dataset(source, part="test")
    examples.check_finite()
    return examples
