"""What a pass did, and the plain tables that reports and comparisons print."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator


class Report(BaseModel):
    """`model_dump()` is ready for JSON, and `str()` is a table."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants", defer_build=True)

    title: str = ""
    summary: dict[str, Any] = {}
    rows: list[dict[str, Any]] = []

    @field_validator("summary", "rows", mode="before")
    @classmethod
    def _as_plain_json(cls, value: object) -> object:
        return json.loads(json.dumps(value, default=_plain))

    def __str__(self) -> str:
        summary = "\n".join(f"{key}: {_cell(value)}" for key, value in self.summary.items())
        return "\n".join(filter(None, [self.title, format_table(self.rows), summary]))


def format_table(rows: Sequence[Mapping[str, object]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table).rstrip()


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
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
