"""The command predict, which writes a model's answers as CSV or JSON."""

import csv
import json as json_text
import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, TextIO, TypeAlias

import numpy as np
import typer
from numpy.typing import NDArray

import graphnet as gn
from graphnet.cli import options as opt
from graphnet.cli.display import note, show_json
from graphnet.cli.outputs import check_result_path
from graphnet.files import atomic_write
from graphnet.text import counted

# What a spreadsheet would run as a formula. A signed number, or a sign alone, is harmless.
_FORMULA = re.compile(r"(?![-+][\d.,]*([eE][-+]?\d+)?\Z)[=+\-@\t\r]")

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = tuple[str, Array]


def predict(
    model_file: opt.ModelFile,
    data: opt.Data,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A column to copy to the result. May be repeated."),
    ] = None,
    text: opt.TextColumns = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write to this file rather than print.")
    ] = None,
    force: opt.Force = False,
    backend: opt.BackendName = "numpy",
    precision: opt.Precision = None,
    threads: opt.Threads = None,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Print a CSV line for each row: the answer, then the probability of each class.

    A model that forecasts prints a line for each step after the table's last.
    """
    model = gn.load(model_file, backend=backend, threads=threads, precision=precision)
    if out:
        # Whether --force is needed is known only once the columns are.
        check_result_path(out, [model_file, data], force=True)
    source = model.open_data(data, part="test", with_targets=False)
    source.text_names = tuple(text or ())
    if model.encoding and model.encoding.series and isinstance(source.x, gn.Table):
        columns = _forecast(model, source, keep)
    else:
        kept, rows = _kept(source, keep or [], data), model.input_data(source)
        rows.check_finite()
        columns = _with_distinct_names([*kept, *_answers(model, rows)])
    write = _write_json if json else _write_csv
    if not out:
        write(columns, sys.stdout)
        return
    # Only columns of probabilities prove that predict wrote the file, and so may replace it.
    is_rerun = model.classes and _columns_in(out) == list(columns)
    check_result_path(out, [], force or bool(is_rerun))
    with atomic_write(out) as file:
        write(columns, stream := TextIOWrapper(file, encoding="utf-8", newline=""))
        stream.detach()
    note(f"Wrote {counted(len(next(iter(columns.values()))), 'row')} to {out}.")


def _forecast(model: gn.Model, source: gn.Source, keep: list[str] | None) -> dict[str, Array]:
    if keep:
        raise gn.DataError("a forecast is of steps after the table, so there is nothing to --keep.")
    columns = model.forecast(source)
    for name, values in columns.items():
        if values.dtype.kind == "M":
            are_days = (values == values.astype("datetime64[D]")).all()
            columns[name] = np.datetime_as_string(values, "D" if are_days else "s")
    return columns


def _kept(source: gn.Source, names: list[str], path: Path) -> list[Column]:
    """The columns to copy to the result. For images, that is each file's path."""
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
        probabilities = answer.by_row(answer.probabilities)
        if answer.head.is_multi_label:
            yield from _columns_of(name, answer.by_row(answer.class_numbers()), targets)
            yield from _columns_of(prefix, probabilities, [f"p_{each}" for each in targets])
            continue
        yield from _columns_of(name, answer.by_row(answer.labels()))
        for number, label in enumerate(answer.classes):
            yield from _columns_of(f"{prefix}_{label}", probabilities[..., number])
    values = model.predict(rows) if others else {}
    for node in others:
        found = values[node] if isinstance(values, dict) else values
        yield from _columns_of(sole_name or node, found, targets)


def _columns_of(name: str, array: Array, names: Sequence[str] = ()) -> list[Column]:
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
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def _cells(values: Array) -> Iterator[str]:
    if values.dtype.kind in "fib":
        return map(str, values)
    return map(lru_cache(_as_text), values.tolist())  # A column of labels has few distinct cells.


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _write_json(columns: dict[str, Array], file: TextIO) -> None:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    show_json([dict(zip(columns, row, strict=True)) for row in rows], file)


def _columns_in(path: Path) -> list[str]:
    """The column names in an earlier result of `predict`, or none if the file is unreadable."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            if file.read(2) == "[\n":
                return list(json_text.loads("[" + file.read())[0])
            file.seek(0)
            return [name.removeprefix("'") for name in next(csv.reader(file), [])]
    except (OSError, ValueError, LookupError, TypeError, csv.Error):
        return []
