"""The `graphnet` command. Results go to standard output, and all else to standard error."""

import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

import typer

from graphnet.cli import answers, catalogue, inspection, interchange, render, training
from graphnet.cli.display import announce
from graphnet.cli.options import Plugins
from graphnet.cli.pass_flags import with_flags_of
from graphnet.cli.ranks import leave_to_first_rank, with_one_voice
from graphnet.errors import GraphnetError


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, TextIOWrapper):  # A pipe's own encoding may lack users' letters.
        sys.stdout.reconfigure(encoding="utf-8")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: announce("warning", str(message))
        try:
            with with_one_voice():
                _app()(arguments, prog_name="graphnet", obj=arguments)
        except (GraphnetError, OSError) as error:
            announce("error", str(error))
        except MemoryError as error:
            announce("error", f"out of memory. {error}")
    sys.exit(1)  # Typer has exited by itself, unless there was an error.


def _app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_graphnet)
    app.command("new")(catalogue.new)
    app.command("check")(inspection.check)
    app.command("compile")(inspection.compile_)
    app.command("train")(training.train)
    app.command("evaluate")(answers.evaluate)
    app.command("predict")(answers.predict)
    app.command("prune")(with_flags_of("obd", training.prune))
    app.command("render")(render.render)
    app.command("compare")(inspection.compare)
    app.command("profile")(inspection.profile)
    app.command("export")(interchange.export)
    app.command("import")(interchange.import_)
    app.command("schema")(catalogue.schema)
    app.command("plugins")(catalogue.plugins)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"graphnet {version('graphnet-compiler')}")
        raise typer.Exit


def _graphnet(
    context: typer.Context,
    plugin: Plugins = None,
    show_version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Compile a neural network from a JSON spec; then train, prune and run it."""
    leave_to_first_rank(context.invoked_subcommand)
