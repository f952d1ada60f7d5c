"""The text in a picture, as Graphviz's HTML-like labels. Users' names stay text."""

import html
import json
from collections.abc import Iterable, Mapping
from textwrap import wrap
from typing import Any

from graphnet.text import printable

INK = "#1f2937"
FAINT_INK = "#5b6472"

_LINE_LENGTH = 52
_VALUE_LENGTH = 24


def card(heading: str, subject: str, *notes: str, below: str = "") -> str:
    """A node's label: a bold heading with its subject, notes in small print, and HTML `below`."""
    beside = subject and font(f"  {subject}", 11, INK)
    small_print = (font(line, 9, FAINT_INK) for line in _filled(notes))
    return _table(font(heading, 11, INK, "<B>{}</B>") + beside, *small_print, below)


def title(heading: str, summary: str) -> str:
    gap = font(" ", 8, INK)
    return _table(font(heading, 15, INK, "<B>{}</B>"), font(summary, 10, FAINT_INK), gap)


def shape_text(dims: Iterable[object]) -> str:
    return " × ".join(map(str, dims)) or "scalar"


def options_text(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_value_text(value)}" for key, value in options.items())


def _filled(notes: Iterable[str]) -> list[str]:
    """The notes as lines. Short ones share a line, which keeps a deep network on one page."""
    lines: list[str] = []
    for note in filter(None, notes):
        if lines and len(joined := f"{lines[-1]} · {note}") <= _LINE_LENGTH:
            lines[-1] = joined
        else:
            lines += wrap(note, _LINE_LENGTH)
    return lines


def _table(*lines: str) -> str:
    rows = "".join(f"<TR><TD>{line}</TD></TR>" for line in lines if line)
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{rows}</TABLE>>'


def font(text: str, size: int, colour: str, style: str = "{}") -> str:
    """`text` is escaped, and put into `style`."""
    element = f'<FONT POINT-SIZE="{size}" COLOR="{colour}">{style.format(_escape(text))}</FONT>'
    return element if text else ""


def _escape(text: str) -> str:
    """Escapes text for a label. Graphviz reads backslashes even in HTML."""
    visible = printable(text.replace("\xa0", " "))  # Lines have been broken by now.
    return html.escape(visible).replace("\\", "\\\\").replace("]", "&#93;")


def _value_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return text if len(text) <= _VALUE_LENGTH else f"{text[: _VALUE_LENGTH - 1]}…"
