"""The command that draws: render."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from graphnet.cli.destinations import check_result_path
from graphnet.cli.display import note, show_json
from graphnet.cli.options import Json, Mpi, Plugins, Source, Target
from graphnet.cli.ranks import model_to_show
from graphnet.errors import GraphnetError
from graphnet.model import Model, api, is_model_file, plot


class View(StrEnum):
    GRAPH = "graph"
    SCHEDULE = "schedule"
    SALIENCY = "saliency"
    SPARSITY = "sparsity"
    FEATURES = "features"


def render(
    source: Source,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .svg, .png, .pdf or .dot file. Left out, print DOT."),
    ] = None,
    view: Annotated[
        View, typer.Option(help="The last three show what pruning found.")
    ] = View.GRAPH,
    blocks: Annotated[
        Literal["folded", "open"] | None,
        typer.Option(help="Left out, open in a small graph and folded in a large one."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Rank weights or features on this, without pruning."),
    ] = None,
    target: Target = None,
    mpi: Mpi = False,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Draw the graph, its schedules, or what pruning found."""
    if out:
        check_result_path(out, [source, *filter(None, [data])])
    if data and view not in (View.SALIENCY, View.FEATURES):
        raise GraphnetError("--data serves only --view saliency and --view features.")
    if blocks and view is not View.GRAPH:
        raise GraphnetError("--blocks serves only --view graph.")
    if mpi and view is not View.SCHEDULE:
        raise GraphnetError("--mpi serves only --view schedule.")
    dot = None
    if view is View.SCHEDULE:
        dot = api.render(model_to_show(source, mpi), out, "schedule")
    elif view is View.GRAPH:
        subject = api.load(source) if is_model_file(source) else source
        dot = api.render(subject, out, "graph", blocks)
    elif view is View.SALIENCY:
        dot = api.render(_ranked(source, data, target, "weight"), out, "saliency")
    elif out:
        model = _ranked(source, data, target, "feature")
        plot(model, out, "features" if view is View.FEATURES else "sparsity")
    else:
        raise GraphnetError(f"--view {view} needs --out, with a .svg, .png or .pdf file.")
    if json:
        show_json({"file": out, "dot": dot})
    elif out:
        note(f"Wrote {out}.")
    else:
        typer.echo(dot, nl=False)


def _ranked(source: Path, data: Path | None, target: str | None, level: str) -> Model:
    model = api.load(source)
    if data is None:
        return model
    return model.apply("obd", data, target, level=level, remove=0, retrain_epochs=0)
