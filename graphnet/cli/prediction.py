"""The commands that put a model to use: evaluate, predict and explain."""

import csv
import json as json_text
import re
import sys
from collections.abc import Iterator, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, TextIO, TypeAlias

import numpy as np
import typer
from numpy.typing import NDArray

import graphnet as gn
from graphnet.cli.display import note, show_json, show_table
from graphnet.cli.mpi import load_on_ranks
from graphnet.cli.options import (
    BackendName,
    Data,
    Force,
    Json,
    ModelFile,
    Plugins,
    Precision,
    Target,
    TextColumns,
    Threads,
    named,
)
from graphnet.cli.outputs import check_result_path
from graphnet.cli.results import baseline_name
from graphnet.files import atomic_write
from graphnet.text import cell_text, counted, metric_text

# What a spreadsheet would run as a formula. A signed number, or a sign alone, is harmless.
_FORMULA = re.compile(r"(?![-+][\d.,]*([eE][-+]?\d+)?\Z)[=+\-@\t\r]")

_BAR_LENGTH = 30

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = tuple[str, Array]


def evaluate(
    model_file: ModelFile,
    data: Data,
    target: Target = None,
    text: TextColumns = None,
    backend: BackendName = "numpy",
    precision: Precision = None,
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Measure a model on data, beside a baseline that ignores the inputs."""
    model = load_on_ranks(model_file, backend, threads, precision=precision)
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


def explain(
    model_file: ModelFile,
    data: Data,
    target: Target = None,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Shuffles of each column.")] = 5,
    max_rows: Annotated[
        int, typer.Option(min=2, metavar="N", help="Of more rows, a sample of this many is used.")
    ] = 10_000,
    backend: BackendName = "numpy",
    precision: Precision = None,
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Rank the columns by how much the loss rises when one is shuffled."""
    model = load_on_ranks(model_file, backend, threads, precision=precision)
    examples = _test_data(model, data, target)
    rises = model.importance(examples, repeats=repeats, max_rows=max_rows)
    ranking = sorted(rises.items(), key=lambda pair: -pair[1])
    loss = model.evaluate(examples, metrics=())["loss"]
    if json:
        records = [{"column": column, "rise": rise} for column, rise in ranking]
        show_json({"rows": min(examples.rows, max_rows), "loss": loss, "importance": records})
        return
    note(f"The loss is {cell_text(loss)} on {counted(examples.rows, 'row')}.")
    largest = max(filter(np.isfinite, [*rises.values(), 0])) or 1
    rows = (
        [str(column), cell_text(rise), "█" * round(_BAR_LENGTH * min(max(0, rise / largest), 1))]
        for column, rise in ranking
    )
    show_table(["column", "rise in loss", ""], rows, right=["rise in loss"])


def predict(
    model_file: ModelFile,
    data: Data,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A column to copy to the result. May be repeated."),
    ] = None,
    text: TextColumns = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write to this file rather than print.")
    ] = None,
    force: Force = False,
    backend: BackendName = "numpy",
    precision: Precision = None,
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Print a CSV line for each row: the answer, then the probability of each class.

    A model that forecasts prints a line for each step after the table's last.
    """
    model = gn.load(model_file, backend=backend, threads=threads, precision=precision)
    if out:
        check_result_path(out, [model_file, data], force=True)
    source = model.open_data(data, part="test", with_targets=False)
    source.text_names = tuple(text or ())
    if model.encoding and model.encoding.series and isinstance(source.x, gn.Table):
        columns = _future(model, source, keep)
    else:
        kept, rows = _kept(source, keep or [], data), model.input_data(source)
        rows.check_finite()
        columns = _with_distinct_names([*kept, *_answers(model, rows)])
    write = _write_json if json else _write_csv
    if not out:
        write(columns, sys.stdout)
        return
    # The user's own table may have the columns of an answer, but not those of its probabilities.
    is_rerun = model.classes and _columns_in(out) == list(columns)
    check_result_path(out, [], force or bool(is_rerun))
    with atomic_write(out) as file:
        write(columns, stream := TextIOWrapper(file, encoding="utf-8", newline=""))
        stream.detach()
    note(f"Wrote {counted(len(next(iter(columns.values()))), 'row')} to {out}.")


def _test_data(
    model: gn.Model, path: Path, target: list[str] | None, text: list[str] | None = None
) -> gn.Dataset:
    source = model.open_data(path, named(target), part="test")
    source.text_names = tuple(text or ())
    examples = model.dataset(source, part="test")
    examples.check_finite()
    return examples


def _future(model: gn.Model, source: gn.Source, keep: list[str] | None) -> dict[str, Array]:
    if keep:
        raise gn.DataError("a forecast is of steps after the table, so there is nothing to --keep.")
    columns = model.forecast(source)
    for name, values in columns.items():
        if values.dtype.kind == "M":
            are_days = (values == values.astype("datetime64[D]")).all()
            columns[name] = np.datetime_as_string(values, "D" if are_days else "s")
    return columns


def _kept(source: gn.Source, names: list[str], path: Path) -> list[Column]:
    """Of images, always the file."""
    if isinstance(source.x, gn.Table):
        return [(name, source.x.text(name)) for name in names]
    if names:
        raise gn.DataError(f"{path} is not a table, so it has no columns.")
    return [("file", np.array(list(map(str, source.files))))] if source.files else []


def _answers(model: gn.Model, rows: gn.Dataset) -> Iterator[Column]:
    """Labels and probabilities where a loss says that there are classes; else the outputs."""
    graph = model.layers
    has_classes = graph.losses and any(head.classifies for head in model.heads)
    answers = model.answers(rows) if has_classes else []
    classes = {answer.head.node: answer for answer in answers if answer.head.classifies}
    others = [name for name in graph.outputs if name not in classes]
    is_sole = graph.targets and len(classes) + len(others) == 1
    targets = model.encoding.target_names if model.encoding and is_sole else []
    sole_name = targets[0] if len(targets) == 1 else None
    for node, answer in classes.items():
        name = sole_name or node
        prefix = "p" if len(classes) == 1 else f"{name}_p"
        chances = answer.by_row(answer.probabilities)
        if answer.head.is_multi_label:
            yield from _spread(name, answer.by_row(answer.class_numbers()), targets)
            yield from _spread(prefix, chances, [f"p_{each}" for each in targets])
            continue
        yield from _spread(name, answer.by_row(answer.labels()))
        for number, label in enumerate(answer.classes):
            yield from _spread(f"{prefix}_{label}", chances[..., number])
    values = model.predict(rows) if others else {}
    for node in others:
        found = values[node] if isinstance(values, dict) else values
        yield from _spread(sole_name or node, found, targets)


def _spread(name: str, array: Array, names: Sequence[str] = ()) -> list[Column]:
    """A column for each entry of a row: `names` if they fit, and else name_0, name_1 and so on."""
    indices = list(np.ndindex(array.shape[1:]))
    if len(names) == len(indices) > 1:
        return [(each, array[:, *index]) for each, index in zip(names, indices, strict=True)]
    return [
        ("_".join(map(str, [name, *index])) if len(indices) > 1 else name, array[:, *index])
        for index in indices
    ]


def _with_distinct_names(columns: list[Column]) -> dict[str, Array]:
    """Beside a kept target, the answer is "predicted_" and the target's name."""
    by_name: dict[str, Array] = {}
    for name, values in columns:
        while name in by_name:
            name = f"predicted_{name}"
        by_name[name] = values
    return by_name


def _write_csv(columns: dict[str, Array], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    cells = (
        map(str if values.dtype.kind in "fib" else _as_text, values) for values in columns.values()
    )
    writer.writerows(zip(*cells, strict=True))


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _write_json(columns: dict[str, Array], file: TextIO) -> None:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    show_json([dict(zip(columns, row, strict=True)) for row in rows], file)


def _columns_in(path: Path) -> list[str]:
    """Those that `predict` has written to a file, if it was `predict` that wrote it."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            if file.read(2) == "[\n":
                return list(json_text.loads("[" + file.read())[0])
            file.seek(0)
            return [name.removeprefix("'") for name in next(csv.reader(file), [])]
    except (OSError, ValueError, LookupError, TypeError, csv.Error):
        return []
