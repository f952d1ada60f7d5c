"""The command that draws: render."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import graphnet as gn
from graphnet.cli.display import note, show_json
from graphnet.cli.mpi import model_to_show
from graphnet.cli.options import Force, Json, Mpi, Plugins, Source, Target, named
from graphnet.cli.outputs import check_result_path

_OWN_VIEWS = ("graph", "schedule")


def render(
    source: Source,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .svg, .png, .pdf or .dot file. Left out, print DOT."),
    ] = None,
    view: Annotated[
        str, typer.Option(metavar="NAME", help="graph, schedule, or one that plugins lists.")
    ] = "graph",
    blocks: Annotated[
        Literal["folded", "open"] | None,
        typer.Option(help="Left out, open in a small graph and folded in a large one."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Data on which a pass's view is measured afresh."),
    ] = None,
    target: Target = None,
    force: Force = False,
    mpi: Mpi = False,
    json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Draw the graph, its schedules, or what a pass has found."""
    if out:
        check_result_path(out, [source, *filter(None, [data])], force)
    of_pass = None if view in _OWN_VIEWS else gn.lookup(gn.View, view)()
    if data and not of_pass:
        raise gn.GraphnetError(f"--view {view} takes no --data.")
    if blocks and view != "graph":
        raise gn.GraphnetError("--blocks serves only --view graph.")
    if mpi and view != "schedule":
        raise gn.GraphnetError("--mpi serves only --view schedule.")
    if isinstance(of_pass, gn.Chart) and not out:
        raise gn.GraphnetError(f"--view {view} needs --out, with a .svg, .png or .pdf file.")

    if view == "schedule":
        subject: gn.Model | Path = model_to_show(source, mpi)
    else:
        subject = gn.load(source) if of_pass or gn.is_model_file(source) else source
    if of_pass and data:
        subject = of_pass.prepare(subject, data, named(target))
    dot = None
    if isinstance(of_pass, gn.Chart) and isinstance(subject, gn.Model) and out:
        gn.plot(subject, out, view)
    else:
        dot = gn.render(subject, out, view, blocks)
    if json:
        show_json({"file": out, "dot": dot})
    elif out:
        note(f"Wrote {out}.")
    else:
        typer.echo(dot, nl=False)
