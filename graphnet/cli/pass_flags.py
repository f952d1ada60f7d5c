"""Gives a command a flag for each option of a pass, so that the two cannot drift apart."""

import inspect
import json
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from graphnet.plugin import Pass, lookup


def with_flags_of(pass_name: str, command: Callable[..., None]) -> Callable[..., None]:
    """`command` gets the flags that were given as its parameter `options`."""
    fields = lookup(Pass, pass_name).model_fields

    @wraps(command)
    def with_flags(**given: Any) -> None:
        flags = {name: given.pop(name) for name in fields}
        command(**given, options={name: flag for name, flag in flags.items() if flag is not None})

    own = inspect.signature(command).parameters.values()
    parameters = [parameter for parameter in own if parameter.name != "options"]
    parameters += [_flag(name, field, f"Options of {pass_name}") for name, field in fields.items()]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _flag(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    """The pass checks the values, with the same messages as in a spec."""
    default = "" if field.default is None else f" Left out, {field.default}."
    option = partial(typer.Option, help=(field.description or "") + default, rich_help_panel=panel)
    flag: object
    if name == "nodes":
        flag = Annotated[list[str] | None, option(metavar="GLOB")]
    else:
        flag = Annotated[str | None, option(metavar="VALUE", parser=_number_or_text)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)


def _number_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text
