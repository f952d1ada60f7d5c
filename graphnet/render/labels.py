"""The text in a picture, as Graphviz's HTML-like labels. Users' names stay text."""

import html
import json
from collections.abc import Iterable, Mapping
from textwrap import wrap
from typing import Any

from graphnet.text import printable

INK = "#1f2937"
FAINT_INK = "#5b6472"

_LINE_LENGTH = 40
_VALUE_LENGTH = 24


def card(heading: str, subject: str, *notes: str, below: str = "") -> str:
    """A bold heading, a line that says what it is, small print, and perhaps a table below."""
    small_print = (_line(part, 9, FAINT_INK) for note in notes for part in wrap(note, _LINE_LENGTH))
    lines = _line(heading, 12, INK, "<B>{}</B>"), _line(subject, 11, INK), *small_print
    return _table(*lines, below and f"<TR><TD>{below}</TD></TR>")


def title(heading: str, summary: str) -> str:
    gap = '<TR><TD HEIGHT="10"></TD></TR>'
    return _table(_line(heading, 15, INK, "<B>{}</B>"), _line(summary, 10, FAINT_INK), gap)


def shape_text(dims: Iterable[object]) -> str:
    return " × ".join(map(str, dims)) or "scalar"


def options_text(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_value_text(value)}" for key, value in options.items())


def _table(*lines: str) -> str:
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{"".join(lines)}</TABLE>>'


def _line(text: str, size: int, colour: str, style: str = "{}") -> str:
    font = f'<FONT POINT-SIZE="{size}" COLOR="{colour}">{style.format(_escape(text))}</FONT>'
    return f"<TR><TD>{font}</TD></TR>" if text else ""


def _escape(text: str) -> str:
    """Graphviz reads backslashes even in HTML."""
    visible = printable(text.replace("\xa0", " "))  # Lines have been broken by now.
    return html.escape(visible).replace("\\", "\\\\").replace("]", "&#93;")


def _value_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return text if len(text) <= _VALUE_LENGTH else f"{text[: _VALUE_LENGTH - 1]}…"
