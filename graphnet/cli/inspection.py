"""The commands that look at a network: check, compile, compare and profile."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from graphnet.cli.display import show_heading, show_json, show_table
from graphnet.cli.options import Json, Mpi, Plugins, Source, Threads
from graphnet.cli.ranks import model_to_show
from graphnet.cli.sources import model_of
from graphnet.codegen.cuda.plan import emit_cuda
from graphnet.graph import Graph, build_graph, sketch
from graphnet.model import api, is_model_file
from graphnet.runtime import capacity_for, emit_llvm
from graphnet.schedule import Phase, Schedule
from graphnet.spec import load_spec
from graphnet.text import counted, shortened


class Language(StrEnum):
    LLVM = "llvm"
    CUDA = "cuda"


def check(source: Source, json: Json = False, plugin: Plugins = None) -> None:
    """List the nodes, shapes and parameter counts; or every error, with its place."""
    graph, twin = (_graph_of(source),) * 2 if is_model_file(source) else sketch(source)
    layers = list(map(_agreed, _layers(graph), _layers(twin)))
    counts = [layer["parameters"] for layer in layers]
    total = None if None in counts else sum(counts)
    is_auto = not is_model_file(source) and load_spec(source).loss == "auto"
    losses = [loss.to_dict() | ({"op": None} if is_auto else {}) for loss in graph.losses]
    name = graph.spec.name or source.stem
    if json:
        show_json(
            {"name": name, "nodes": layers, "outputs": graph.outputs, "losses": losses}
            | {"parameters": total}
        )
        return
    header = ["node", "op", "reads", "shape", "parameters", "added by"]
    show_table(header, map(_layer_cells, layers), right=["parameters"])
    losses_text = " + ".join(f"{loss['op'] or '?'}({loss['input']})" for loss in losses) or "none"
    typer.echo()
    parameters = "? parameters" if total is None else counted(total, "parameter")
    show_heading(f"{name}: {counted(len(graph.nodes), 'node')}, {parameters}")
    typer.echo(f"outputs: {', '.join(graph.outputs)}\nloss: {losses_text}")
    if passes := graph.spec.passes:
        typer.echo(f"passes in training: {', '.join(entry.name for entry in passes)}")


def compile_(
    source: Source,
    emit: Annotated[Language | None, typer.Option(help="Print the generated code.")] = None,
    mpi: Mpi = False,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Print the forward, reverse and update schedules, or the generated code."""
    model = model_to_show(source, mpi)
    schedule = model.schedule
    if emit is None:
        _show_schedule(schedule, json)
        return
    batch_size = model.spec.train.batch_size
    capacity = capacity_for(batch_size, batch_size)
    if emit is Language.CUDA:
        code = emit_cuda(schedule, capacity)
    else:
        code = emit_llvm(schedule, capacity, model.backend.threads)
    if json:
        show_json({emit.value: code})
    else:
        typer.echo(code)


def compare(
    source: Source, threads: Threads = None, json: Json = False, plugin: Plugins = None
) -> None:
    """Run one step on each backend, on random data. Fails if they disagree."""
    comparison = api.compare(model_of(source, threads), show=False)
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
    source: Source,
    rows: Annotated[int | None, typer.Option(help="The batch size; by default the spec's.")] = None,
    predict: Annotated[bool, typer.Option("--predict", help="Time prediction.")] = False,
    threads: Threads = None,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Time each step of the schedule, on random data."""
    report = api.profile(model_of(source, threads), rows, predict)
    if json:
        show_json(report.summary | {"steps": report.rows})
    else:
        typer.echo(report)


def _graph_of(source: Path) -> Graph:
    return api.load(source).layers if is_model_file(source) else build_graph(load_spec(source))


def _layers(graph: Graph) -> list[dict[str, Any]]:
    """A record for each input and node."""
    records: list[dict[str, Any]] = [
        {"name": name, "op": "input", "inputs": []} for name in graph.inputs
    ]
    for node in graph.nodes:
        activation = node.activation_plugin
        records.append(
            {"name": node.name, "op": node.op, "inputs": node.inputs}
            | ({"activation": activation.registered_as} if activation else {})
            | ({"inserted_by": node.inserted_by} if node.inserted_by else {})
        )
    for record in records:
        facts = graph.network.nodes[record["name"]]
        record.update(shape=list(facts["shape"]), parameters=facts["parameters"])
    return records


def _agreed(layer: dict[str, Any], twin: dict[str, Any]) -> dict[str, Any]:
    """With None for the sizes that depend on the data."""
    shape = [a if a == b else None for a, b in zip(layer["shape"], twin["shape"], strict=True)]
    parameters = layer["parameters"] if layer["parameters"] == twin["parameters"] else None
    return layer | {"shape": shape, "parameters": parameters}


def _layer_cells(layer: dict[str, Any]) -> list[str]:
    return [
        layer["name"],
        ", ".join(filter(None, [layer["op"], layer.get("activation")])),
        shortened(layer["inputs"]),
        str(layer["shape"]).replace("None", "?"),
        {None: "?", 0: ""}.get(layer["parameters"], f"{layer['parameters'] or 0:,}"),
        layer.get("inserted_by", ""),
    ]


def _show_schedule(schedule: Schedule, json: bool) -> None:
    phases: dict[str, list[dict[str, Any]]] = {str(phase): [] for phase in Phase}
    for row in schedule.rows():
        phases[row["phase"]].append(row)
    if json:
        show_json(phases)
        return
    for phase, rows in phases.items():
        if rows:
            typer.echo(nl=rows[0]["step"] > 0)
            show_heading(f"{phase}: {counted(len(rows), 'step')}", "cyan")
            header = ["step", "nodes", "shape", "after", "computes"]
            show_table(header, map(_step_cells, rows), right=["step"])


def _step_cells(row: dict[str, Any]) -> list[str]:
    nodes, after = shortened(row["nodes"], 3), shortened(row["after"], 3)
    return [str(row["step"]), nodes, row["shape"], after, row["computes"]]
