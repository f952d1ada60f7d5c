"""Prints tables, JSON and messages. Colour appears only on a terminal."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, TextIO

import typer
from pydantic_core import to_json
from rich.cells import cell_len


def show_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    right: Collection[str] = (),
    err: bool = False,
) -> None:
    """`right` names the columns of numbers. Columns with nothing in them are left out."""
    body = [[_printable(cell) for cell in row] for row in rows]
    columns = [
        _padded([_printable(name), *cells], name in right)
        for name, *cells in zip(header, *body, strict=True)
        if any(cells)
    ]
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if lines:
        typer.echo("\n".join([_styled(lines[0], None), *lines[1:]]), err=err)


def show_heading(text: str, colour: str | None = None) -> None:
    typer.echo(_styled(_printable(text), colour))


def show_json(result: object, file: TextIO | None = None) -> None:
    typer.echo(to_json(result, indent=2, inf_nan_mode="null").decode(), file)


def note(text: str) -> None:
    typer.echo(text, err=True)


def announce(kind: Literal["error", "warning"], text: str) -> None:
    note(f"{_styled(f'{kind}:', 'red' if kind == 'error' else 'yellow')} {text}")


def metric_cells(metrics: Mapping[str, float]) -> list[str]:
    return [
        f"{value:.2%}" if name.endswith("accuracy") else f"{value:.4g}"
        for name, value in metrics.items()
    ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(items: Sequence[object], most: int = 4) -> str:
    return ", ".join(
        map(str, items if len(items) <= most else [*items[: most - 2], "…", items[-1]])
    )


def _padded(cells: list[str], right: bool) -> list[str]:
    lengths = list(map(cell_len, cells))
    width = max(lengths)
    gaps = (" " * (width - length) for length in lengths)
    return [gap + cell if right else cell + gap for cell, gap in zip(cells, gaps, strict=True)]


def _printable(text: str) -> str:
    """A user's name for something cannot break a line or steer the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def _styled(text: str, colour: str | None) -> str:
    return typer.style(text, fg=None if os.environ.get("NO_COLOR") else colour, bold=True)
