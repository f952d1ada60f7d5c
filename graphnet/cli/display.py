"""Prints tables, JSON and messages. Colour appears only on a terminal."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, TextIO

import typer
from pydantic_core import to_json

from graphnet.text import format_table, printable


def show_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    right: Collection[str] = (),
    err: bool = False,
) -> None:
    if table := format_table(header, rows, right):
        heading, _, body = table.partition("\n")
        typer.echo(f"{_styled(heading, None)}\n{body}", err=err)


def show_heading(text: str, colour: str | None = None) -> None:
    typer.echo(_styled(printable(text), colour))


def show_json(result: object, file: TextIO | None = None) -> None:
    typer.echo(to_json(result, indent=2, inf_nan_mode="null").decode(), file)


def note(text: str) -> None:
    typer.echo(text, err=True)


def announce(kind: Literal["error", "warning"], text: str) -> None:
    note(f"{_styled(f'{kind}:', 'red' if kind == 'error' else 'yellow')} {text}")


def _styled(text: str, colour: str | None) -> str:
    return typer.style(text, fg=None if os.environ.get("NO_COLOR") else colour, bold=True)
