"""What a pass did, and the plain tables that reports and comparisons print."""

import json
from collections.abc import Mapping, Sequence
from itertools import starmap
from textwrap import indent
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

_MOST_ROWS = 30  # that are printed of a table in the summary


class Report(BaseModel):
    """`model_dump()` is ready for JSON, and `str()` is a table."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants", defer_build=True)

    title: str = ""
    summary: dict[str, Any] = {}
    rows: list[dict[str, Any]] = []
    details: dict[str, Any] = {}  # for programs and pictures; `str()` leaves them out

    @field_validator("summary", "rows", "details", mode="before")
    @classmethod
    def _as_plain_json(cls, value: object) -> object:
        return json.loads(json.dumps(value, default=_plain))

    def __str__(self) -> str:
        summary = "\n".join(starmap(_entry, self.summary.items()))
        return "\n".join(filter(None, [self.title, format_table(self.rows), summary]))


def format_table(rows: Sequence[Mapping[str, object]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table).rstrip()


def _entry(key: str, value: object) -> str:
    """A list of records becomes a table, and a dict of lists or texts a line for each."""
    match value:
        case [dict(), *_] if all(isinstance(row, dict) for row in value):
            more = len(value) - _MOST_ROWS
            lines = format_table(value[:_MOST_ROWS]) + f"\n… and {more:,} more" * (more > 0)
        case dict() if any(isinstance(entry, list | str) for entry in value.values()):
            lines = "\n".join(f"{name}: {_cell(entry)}" for name, entry in value.items())
        case _:
            return f"{key}: {_cell(value)}"
    return f"{key}:\n{indent(lines, '  ')}"


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}" if value > 9999 else str(value)
        case float():
            return f"{value:.4g}"
        case list():
            return ", ".join(map(_cell, value))
        case dict():
            return ", ".join(f"{key} {_cell(entry)}" for key, entry in value.items())
    return str(value)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a report holds only what JSON can, not a {type(value).__name__}")
