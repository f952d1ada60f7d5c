"""`python -m tests.manual.reference` writes the manual's tables anew, from the registry.

A table stands between `<!-- generated: WHAT -->` and `<!-- end -->`. WHAT is a class of the spec
such as `Train`; or a kind of plugin, and then the modules or names to list.
"""

import inspect
import json
import re
from types import NoneType
from typing import Literal, get_args, get_origin

import graphnet as gn
from graphnet.plugin import registered
from tests.manual.pages import PAGES, ROOT, text_of

KINDS = {kind.kind: kind for kind in (gn.Op, gn.Loss, gn.Initializer, gn.Optimizer, gn.Pass)}
TABLE = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)

_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def regenerated(page):
    return TABLE.sub(lambda old: f"{old[1]}{_table(*old[2].split())}{old[3]}", text_of(page))


def built_ins(kind):
    return {
        name: plugin
        for name, plugin in registered(kind).items()
        if plugin.__module__.partition(".")[0] in ("graphnet", "graphnet_passes")
    }


def _table(subject, *chosen):
    if subject not in KINDS:
        fields = getattr(gn, subject).model_fields.items()
        rows = [[f"`{f.alias or key}`", _default(f), _meaning(f)] for key, f in fields]
        return _markdown(["key", "default", "meaning"], rows)
    kind = KINDS[subject]
    plugins = [plugin for word in chosen for plugin in _named_by(word, kind)]
    header = [subject, "what it is", "options"]
    rows = [[f"`{p.registered_as}`", _summary(p), _options(p, kind)] for p in plugins]
    if chosen == ("activations",):
        header.append("init")
        rows = [[*row, f"`{plugin.suits}`"] for row, plugin in zip(rows, plugins, strict=True)]
    return _markdown(header, rows)


def _named_by(word, kind):
    plugins = [
        plugin
        for name, plugin in built_ins(kind).items()
        if word in (name, plugin.__module__.rpartition(".")[2])
    ]
    assert plugins, f"no {kind.kind} or module of them is called {word!r}"
    return plugins


def _markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |\n" for line in lines)


def _summary(plugin):
    return " ".join(inspect.getdoc(plugin).partition("\n\n")[0].split())


def _options(plugin, kind):
    """The required ones first. Of those that the whole kind has, only the learning rate."""
    fields = sorted(plugin.model_fields.items(), key=lambda item: not item[1].is_required())
    return "<br>".join(
        f"`{key}` ({_default(field) or 'optional'})"
        + ("" if key in kind.model_fields else f": {_meaning(field)}")
        for key, field in fields
        if key == "lr" or key not in kind.model_fields
    )


def _default(field):
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, "", (), {}):
        return ""
    return f"{field.default:g}" if isinstance(field.default, float) else json.dumps(field.default)


def _meaning(field):
    choices = _choices(field.annotation)
    bounds = [
        f"{sign} {getattr(rule, name):,}"
        for rule in field.metadata
        for name, sign in _BOUNDS.items()
        if hasattr(rule, name) and (name, field.annotation) != ("gt", int)
    ]
    notes = [
        field.description,
        len(choices) > 1 and f"One of {', '.join(f'`{json.dumps(c)}`' for c in choices)}.",
        bounds and f"({', '.join(bounds)})",
    ]
    return " ".join(filter(None, notes))


def _choices(annotation):
    """Of a `Literal`, or of one that is optional or a dict's values."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    rest = [each for each in get_args(annotation) if each not in (NoneType, str)]
    return _choices(rest[0]) if len(rest) == 1 else ()


if __name__ == "__main__":
    for page in PAGES:
        if (text := regenerated(page)) != text_of(page):
            (ROOT / page).write_text(text, encoding="utf-8")
