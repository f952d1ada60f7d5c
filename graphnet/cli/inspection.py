"""The commands that look at a network: check, compile, compare and profile."""

from enum import StrEnum
from typing import Annotated, Any

import typer

import graphnet as gn
from graphnet.cli import options as opt
from graphnet.cli.display import show_heading, show_json, show_table
from graphnet.cli.inputs import open_model, open_spec
from graphnet.text import counted, shortened

_PHASES = ("prepare", "forward", "reverse", "update")


class Language(StrEnum):
    LLVM = "llvm"
    CUDA = "cuda"


def check(source: opt.Source, json: opt.Json = False, plugin: opt.Plugins = None) -> None:
    """List the nodes, shapes and parameter counts; or every error, with its place."""
    summary = gn.summary(gn.load(source) if gn.is_model_file(source) else open_spec(source))
    summary["name"] = summary["name"] or source.stem
    if json:
        show_json(summary)
        return
    header = ["node", "op", "reads", "shape", "parameters", "added by"]
    show_table(header, map(_layer_cells, summary["nodes"]), right=["parameters"])
    nodes = counted(sum(node["op"] != "input" for node in summary["nodes"]), "node")
    total = summary["parameters"]
    parameters = "? parameters" if total is None else counted(total, "parameter")
    losses = " + ".join(f"{loss['op'] or '?'}({loss['input']})" for loss in summary["losses"])
    typer.echo()
    show_heading(f"{summary['name']}: {nodes}, {parameters}")
    typer.echo(f"outputs: {', '.join(summary['outputs'])}\nloss: {losses or 'none'}")
    if summary["passes"]:
        typer.echo(f"passes in training: {', '.join(summary['passes'])}")


def compile_(
    source: opt.Source,
    emit: Annotated[Language | None, typer.Option(help="Print the generated code.")] = None,
    mpi: opt.Mpi = False,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Print the forward, reverse and update schedules, or the generated code."""
    model = open_model(source, mpi=mpi)
    if emit is None:
        _show_schedule(model, json)
        return
    code = gn.emit(model, emit.value)
    if json:
        show_json({emit.value: code})
    else:
        typer.echo(code)


def compare(
    source: opt.Source,
    threads: opt.Threads = None,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Run one step on each backend, on random data. Fails if they disagree."""
    comparison = gn.compare(open_model(source, threads), show=False)
    rows, fault = comparison.rows(), comparison.first_disagreement
    if json:
        show_json({"agrees": comparison.agrees, "first_disagreement": fault, "steps": rows})
    else:
        figures = ["allowed", *comparison.backends]
        cells = (
            [str(row["step"]), row["phase"], shortened(row["nodes"])]
            + [f"{row[name]:.1e}" if row[name] else "0" for name in figures]
            for row in rows
        )
        show_table(["step", "phase", "nodes", *figures], cells, right=["step", *figures])
        typer.echo()
        if fault:
            show_heading(f"The first to disagree is {fault}.", "red")
        else:
            show_heading("Every step agrees with the interpreter.", "green")
    if fault:
        raise typer.Exit(1)


def profile(
    source: opt.Source,
    rows: Annotated[int | None, typer.Option(help="The batch size; by default the spec's.")] = None,
    predict: Annotated[bool, typer.Option("--predict", help="Time prediction.")] = False,
    precision: opt.Precision = None,
    threads: opt.Threads = None,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Time each kernel of the schedule, on random data."""
    report = gn.profile(open_model(source, threads, precision), rows, predict)
    if json:
        show_json(report.summary | {"steps": report.rows})
    else:
        typer.echo(report)


def _layer_cells(layer: dict[str, Any]) -> list[str]:
    return [
        layer["name"],
        ", ".join(filter(None, [layer["op"], layer.get("activation")])),
        shortened(layer["inputs"]),
        f"[{', '.join('?' if size is None else str(size) for size in layer['shape'])}]",
        {None: "?", 0: ""}.get(layer["parameters"], f"{layer['parameters'] or 0:,}"),
        layer.get("inserted_by", ""),
    ]


def _show_schedule(model: gn.Model, json: bool) -> None:
    phases: dict[str, list[dict[str, Any]]] = {phase: [] for phase in _PHASES}
    for row in model.schedule.rows():
        phases[row["phase"]].append(row)
    if json:
        show_json(phases)
        return
    for phase, rows in phases.items():
        if rows:
            typer.echo(nl=rows[0]["step"] > 0)
            show_heading(f"{phase}: {counted(len(rows), 'step')}", "cyan")
            header = ["step", "nodes", "shape", "after", "computes"]
            show_table(header, map(_kernel_cells, rows), right=["step"])


def _kernel_cells(row: dict[str, Any]) -> list[str]:
    nodes, after = shortened(row["nodes"], 3), shortened(row["after"], 3)
    return [str(row["step"]), nodes, row["shape"], after, row["computes"]]
