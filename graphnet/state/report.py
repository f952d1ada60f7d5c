"""What a pass did, as JSON and as a table."""

import json
from itertools import starmap
from textwrap import indent
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from graphnet.text import cell_text, format_records

_MOST_ROWS = 30  # A table in the summary is printed up to this many rows.


class Report(BaseModel):
    """What a pass did, as `model.report` gives it.

    `rows` is a table, with a dict for each row, and `summary` has the overall figures by name. All
    values must be plain JSON or NumPy's. `str()` formats them, and `model_dump()` is ready for
    JSON.
    """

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


def _entry(key: str, value: object) -> str:
    """Formats an entry of the summary. Records become a table, and a nested dict one line a key."""
    match value:
        case list() if value and all(isinstance(row, dict) for row in value):
            more = len(value) - _MOST_ROWS
            lines = format_records(value[:_MOST_ROWS]) + f"\n… and {more:,} more" * (more > 0)
        case dict() if any(isinstance(entry, list | str) for entry in value.values()):
            lines = "\n".join(f"{name}: {cell_text(entry)}" for name, entry in value.items())
        case _:
            return f"{key}: {cell_text(value)}"
    return f"{key}:\n{indent(lines, '  ')}"


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a report holds only what JSON can, not a {type(value).__name__}")
