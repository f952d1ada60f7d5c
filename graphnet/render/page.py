"""One HTML page that needs no other file, no script and no network."""

from collections.abc import Sequence
from typing import NamedTuple


class Score(NamedTuple):
    """One of the large figures at the top."""

    name: str
    value: str
    note: str = ""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Sequence[str] = ()  # the columns of numbers


class Section(NamedTuple):
    """One part of the page. The pictures are SVG, and all else is plain text."""

    title: str
    text: str = ""
    warnings: Sequence[str] = ()
    pictures: Sequence[str] = ()
    tables: Sequence[Table] = ()
    folded: Sequence[tuple[str, str]] = ()  # headings, each with preformatted text behind it


def page(title: str, lead: str, scores: Sequence[Score], sections: Sequence[Section]) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["element"] = lambda svg: svg[svg.index("<svg") :]
    template = environment.get_template("page.html")
    return template.render(title=title, lead=lead, scores=scores, sections=sections)
