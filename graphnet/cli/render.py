"""The command that draws: render."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import graphnet as gn
from graphnet.cli import options as opt
from graphnet.cli.display import note, show_json
from graphnet.cli.inputs import open_model, open_spec
from graphnet.cli.outputs import check_result_path

_OWN_VIEWS = ("graph", "schedule")


def render(
    source: opt.Source,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A .svg, .png, .pdf or .dot file. Without it, DOT is printed."
        ),
    ] = None,
    view: Annotated[
        str, typer.Option(metavar="NAME", help="graph, schedule, or a view that `plugins` lists.")
    ] = "graph",
    blocks: Annotated[
        Literal["folded", "open"] | None,
        typer.Option(help="By default, open in a small graph and folded in a large one."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Data on which a pass's view is measured afresh."),
    ] = None,
    target: opt.Target = None,
    force: opt.Force = False,
    mpi: opt.Mpi = False,
    json: opt.Json = False,
    plugin: opt.Plugins = None,
) -> None:
    """Draw the graph, its schedules, or what a pass has found."""
    if out:
        check_result_path(out, [source, *filter(None, [data])], force)
    pass_view = None if view in _OWN_VIEWS else gn.lookup(gn.View, view)()
    if data and not pass_view:
        raise gn.GraphnetError(f"--view {view} takes no --data.")
    if blocks and view != "graph":
        raise gn.GraphnetError("--blocks goes with --view graph.")
    if mpi and view != "schedule":
        raise gn.GraphnetError("--mpi goes with --view schedule.")
    if isinstance(pass_view, gn.Chart) and not out:
        raise gn.GraphnetError(f"--view {view} needs --out, with a .svg, .png or .pdf file.")

    if view == "schedule":
        subject: gn.Model | gn.Spec = open_model(source, mpi=mpi)
    else:
        subject = gn.load(source) if pass_view or gn.is_model_file(source) else open_spec(source)
    if pass_view and data:
        subject = pass_view.prepare(subject, data, opt.target_columns(target))
    dot = None
    if isinstance(pass_view, gn.Chart) and isinstance(subject, gn.Model) and out:
        gn.plot(subject, out, view)
    else:
        dot = gn.render(subject, out, view, blocks)
    if json:
        show_json({"file": out, "dot": dot})
    elif out:
        note(f"Wrote {out}.")
    else:
        typer.echo(dot, nl=False)
