"""The list of commands, and how their errors and warnings are shown."""

import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_group

import graphnet as gn
from graphnet.cli import (
    catalog,
    evaluation,
    inspection,
    interchange,
    options as opt,
    prediction,
    render,
    train,
)
from graphnet.cli.display import announce
from graphnet.cli.mpi import leave_to_first_rank, output_from_first_rank
from graphnet.cli.pass_commands import command_function

_PASSES = "Apply a pass to a model"
# By the groups in which --help lists them. The passes' commands follow them.
_COMMANDS: dict[str, dict[str, Any]] = {
    "Train and use a model": {
        "new": catalog.new,
        "train": train.train,
        "evaluate": evaluation.evaluate,
        "predict": prediction.predict,
        "explain": evaluation.explain,
    },
    "Exchange models": {"import": interchange.import_, "export": interchange.export},
    "Inspect": {
        "check": inspection.check,
        "render": render.render,
        "compile": inspection.compile_,
        "profile": inspection.profile,
        "compare": inspection.compare,
        "schema": catalog.schema,
        "plugins": catalog.plugins,
    },
}
# Under MPI the ranks share the work of these commands, and of the passes' commands.
_SHARED_BY_RANKS = {"train", "evaluate", "explain"}
_ON_FIRST_RANK_ONLY = set().union(*_COMMANDS.values()) - _SHARED_BY_RANKS


def run(arguments: Sequence[str]) -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, TextIOWrapper):  # A pipe's own encoding may lack users' letters.
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: announce("warning", str(message))
        try:
            with output_from_first_rank():
                application()(arguments, prog_name="graphnet", obj=arguments)
        except (gn.GraphnetError, OSError) as error:
            announce("error", str(error))
        except MemoryError as error:
            announce("error", f"out of memory. {error}")
    sys.exit(1)  # Typer has exited by itself, unless there was an error.


def application() -> typer.Typer:
    app = typer.Typer(
        cls=_Group,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_graphnet)
    for panel, commands in _COMMANDS.items():
        for name, function in commands.items():
            app.command(name, rich_help_panel=panel)(function)
    return app


class _Group(TyperGroup):
    """Adds the plugins' commands when they are needed, which is after `--plugin` has run."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            self._add_plugin_commands()
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: Any) -> list[str]:
        self._add_plugin_commands()
        return super().list_commands(ctx)

    def _add_plugin_commands(self) -> None:
        app = typer.Typer(add_completion=False)
        for name, command in gn.registered(gn.Command).items():
            if name not in self.commands:
                app.command(name, rich_help_panel=_PASSES)(command_function(command))
        self.commands.update(get_group(app).commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"graphnet {version('graphnet-compiler')}")
        raise typer.Exit


def _graphnet(
    context: typer.Context,
    plugin: opt.Plugins = None,
    show_version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Train neural networks, make them smaller and faster, and export them.

    To start: graphnet train tabular DATA.csv --target COLUMN
    """
    if context.invoked_subcommand in _ON_FIRST_RANK_ONLY:
        leave_to_first_rank()
