"""The commands that tell what a spec may hold: new, schema and plugins."""

import inspect
from typing import Annotated, Any

import typer

import graphnet as gn
from graphnet.cli import options as opt
from graphnet.cli.display import show_json, show_table

_KINDS: list[type[gn.Plugin]] = [gn.Op, gn.Loss, gn.Optimizer, gn.Initializer, gn.Pass]
_KINDS += [gn.Criterion, gn.Command, gn.View]


def new(
    name: Annotated[
        str | None, typer.Argument(metavar="TEMPLATE", help="Without it, the templates are listed.")
    ] = None,
    json: opt.Json = False,
) -> None:
    """Print a template: a spec that trains without editing."""
    if name:
        typer.echo(gn.templates.template_text(name), nl=False)
    elif json:
        show_json(gn.templates.TEMPLATES)
    else:
        show_table(["template", "what it is"], gn.templates.TEMPLATES.items())


def schema(json: opt.Json = False, plugin: opt.Plugins = None) -> None:
    """Print the JSON Schema of a spec, for editors."""
    show_json(gn.json_schema())


def plugins(json: opt.Json = False, plugin: opt.Plugins = None) -> None:
    """List the ops, losses, optimizers, initializers, passes, criteria, commands and views."""
    listing = {kind.kind: list(map(_entry, gn.registered(kind).values())) for kind in _KINDS}
    if json:
        show_json(listing)
        return
    for number, (kind, entries) in enumerate(listing.items()):
        typer.echo(nl=number > 0)
        rows = (
            [each["name"], _origin(each["module"]), ", ".join(each["options"])] for each in entries
        )
        show_table([kind, "from", "options"], rows)


def _entry(plugin: type[gn.Plugin]) -> dict[str, Any]:
    return {
        "name": plugin.registered_as,
        "module": plugin.__module__,
        "options": list(plugin.model_fields),
        "summary": inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0],
    }


def _origin(module: str) -> str:
    """The package, or the file that --plugin named."""
    return module if module.endswith(".py") else module.partition(".")[0]
