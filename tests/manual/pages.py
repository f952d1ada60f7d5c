"""The pages of the manual, and their fenced blocks.

| fence | what CI does with it |
| --- | --- |
| `sh`, `python` | runs it; a page's blocks share a folder, and its Python one namespace |
| `json` | builds it as a spec |
| `text`, `toml`, `c`, `js` | nothing: output, or a fragment |
| `text output` | finds its lines, in order, in what the last block printed; `…` is any text |
| any, with `file=NAME` | writes it to that file; such code is left for a later block to run |
| any, with `needs=WHY` | skips it |
| any, with `tools=A,B` | skips it, and its output, unless those programs are installed |
"""

import re
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "specs/README.md",
    *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md")),
]

_FENCE = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    place: str
    language: str
    flags: dict[str, str]
    text: str


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return _FENCE.sub("", text_of(page))


def blocks_of(page):
    text = text_of(page)
    for fence in _FENCE.finditer(text):
        language, *flags = fence[1].split() or [""]
        line = text.count("\n", 0, fence.start()) + 1
        values = dict(flag.partition("=")[::2] for flag in flags)
        yield Block(f"{page}:{line}", language, values, dedent(fence[2]))
