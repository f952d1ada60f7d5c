"""What a pass did, and the plain tables that reports and comparisons print."""

import json
from collections.abc import Mapping, Sequence
from itertools import starmap
from textwrap import indent
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from graphnet.text import format_table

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
        return "\n".join(filter(None, [self.title, format_records(self.rows), summary]))


def format_records(rows: Sequence[Mapping[str, object]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return format_table(columns, ([cell_text(row.get(key)) for key in columns] for row in rows))


def _entry(key: str, value: object) -> str:
    """A list of records becomes a table, and a dict of lists or texts a line for each."""
    match value:
        case list() if value and all(isinstance(row, dict) for row in value):
            more = len(value) - _MOST_ROWS
            lines = format_records(value[:_MOST_ROWS]) + f"\n… and {more:,} more" * (more > 0)
        case dict() if any(isinstance(entry, list | str) for entry in value.values()):
            lines = "\n".join(f"{name}: {cell_text(entry)}" for name, entry in value.items())
        case _:
            return f"{key}: {cell_text(value)}"
    return f"{key}:\n{indent(lines, '  ')}"


def cell_text(value: object) -> str:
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
            return ", ".join(map(cell_text, value))
        case dict():
            return ", ".join(f"{key} {cell_text(entry)}" for key, entry in value.items())
    return str(value)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a report holds only what JSON can, not a {type(value).__name__}")
