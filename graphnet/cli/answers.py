"""The commands that put a model to use: evaluate and predict."""

import csv
import re
import sys
from pathlib import Path
from typing import Annotated, TextIO

import numpy as np
import typer

from graphnet.cli.destinations import check_result_path
from graphnet.cli.display import metric_cells, note, show_json, show_table
from graphnet.cli.options import BackendName, Data, Json, ModelFile, Plugins, Target, Threads
from graphnet.cli.ranks import load_on_ranks
from graphnet.data import Dataset, Source, Table
from graphnet.data.arrays import Array
from graphnet.errors import DataError
from graphnet.model import Model, load
from graphnet.state.inference import predictions
from graphnet.text import counted

# What a spreadsheet would run as a formula. A signed number, or a sign alone, is harmless.
_FORMULA = re.compile(r"(?![-+][\d.,]*([eE][-+]?\d+)?\Z)[=+\-@\t\r]")

Column = tuple[str, Array]


def evaluate(
    model_file: ModelFile,
    data: Data,
    target: Target = None,
    backend: BackendName = "numpy",
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Measure a model on data. Of an IDX folder, on the test files."""
    model = load_on_ranks(model_file, backend, threads)
    model._state.graph.require_loss()
    examples = model._state.intake.examples(data, target, part="test")
    examples.check_finite()
    metrics = model.evaluate(examples)
    if json:
        show_json({"rows": examples.rows, **metrics})
    else:
        header = ["rows", *metrics]
        show_table(header, [[f"{examples.rows:,}", *metric_cells(metrics)]], right=header)


def predict(
    model_file: ModelFile,
    data: Data,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A column to copy to the result. May be repeated."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write to this file rather than print.")
    ] = None,
    backend: BackendName = "numpy",
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Print a CSV line for each row: the answer, then the probability of each class."""
    model = load(model_file, backend=backend, threads=threads)
    if out:
        check_result_path(out, [model_file, data])
    intake = model._state.intake
    source = intake.open(data, part="test", with_targets=False)
    kept, rows = _kept(source, keep or [], data), intake.inputs(source)
    rows.check_finite()
    columns = _with_distinct_names([*kept, *_answers(model, rows)])
    write = _write_json if json else _write_csv
    if out:
        with out.open("w", encoding="utf-8", newline="") as file:
            write(columns, file)
        note(f"Wrote {counted(rows.rows, 'row')} to {out}.")
    else:
        write(columns, sys.stdout)


def _kept(source: Source, names: list[str], path: Path) -> list[Column]:
    """Of images, always the file."""
    if isinstance(source.x, Table):
        return [(name, source.x.text(name)) for name in names]
    if names:
        raise DataError(f"{path} is not a table, so it has no columns.")
    return [("file", np.array(list(map(str, source.files))))] if source.files else []


def _answers(model: Model, rows: Dataset) -> list[Column]:
    """Labels and probabilities where a loss says that there are classes; else the outputs."""
    core = model._state
    heads = {head.node: head for head in core.heads if head.classifies and core.graph.losses}
    nodes = [*heads, *(name for name in core.outputs if name not in heads)]
    target = core.intake.encoding.target if core.intake.encoding and core.graph.targets else None
    columns = []
    for node, values in predictions(core, rows, tuple(nodes)).items():
        name = target if target and len(nodes) == 1 else node
        if node not in heads:
            columns += _spread(name, values)
            continue
        head, prefix = heads[node], "p" if len(heads) == 1 else f"{name}_p"
        numbers, chances = head.class_numbers(values), head.probabilities(values)
        if head.is_multi_label:
            columns += _spread(name, numbers) + _spread(prefix, chances)
            continue
        classes = core.classes(head)
        columns += _spread(name, np.array(classes)[numbers])
        for number, label in enumerate(classes):
            columns += _spread(f"{prefix}_{label}", chances[..., number])
    return columns


def _spread(name: str, array: Array) -> list[Column]:
    """A column for each entry of a row: name_0, name_1 and so on, unless there is only one."""
    indices = list(np.ndindex(array.shape[1:]))
    return [
        ("_".join(map(str, [name, *index])) if len(indices) > 1 else name, array[:, *index])
        for index in indices
    ]


def _with_distinct_names(columns: list[Column]) -> dict[str, Array]:
    """Beside a kept target, the answer is "predicted_" and the target's name."""
    named: dict[str, Array] = {}
    for name, values in columns:
        while name in named:
            name = f"predicted_{name}"
        named[name] = values
    return named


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
