"""The reference lists all that the product has."""

import pytest
from typer.main import get_command

import graphnet as gn
from graphnet.cli.app import application
from tests.manual.pages import PAGES, text_of
from tests.manual.reference import KINDS, TABLE, built_ins, regenerated


def absent(words, text):
    return [word for word in words if not any(f"`{word}{end}" in text for end in "` (")]


def test_the_tables_are_up_to_date():
    stale = [page for page in PAGES if regenerated(page) != text_of(page)]
    assert not stale, "run `python -m tests.manual.reference`"


@pytest.mark.parametrize("kind", KINDS.values())
def test_every_built_in_is_described_in_a_table(kind):
    tables = TABLE.finditer(text_of("docs/passes.md") + text_of("docs/ops.md"))
    text = "".join(table[0] for table in tables if table[2].startswith(f"{kind.kind} "))
    for name, plugin in built_ins(kind).items():
        assert name == "obd" or f"| `{name}` |" in text
        assert plugin.__doc__
        assert all(field.description for field in plugin.model_fields.values())


def test_the_page_on_pruning_has_its_options_and_criteria():
    words = [*gn.lookup(gn.Pass, "obd").model_fields, *built_ins(gn.Criterion)]
    assert absent(words, text_of("docs/pruning.md").replace('"', "")) == []


def test_every_command_and_flag_is_described():
    group = get_command(application())
    commands = {name: group.get_command(None, name) for name in group.list_commands(None)}
    of_obd = gn.lookup(gn.Pass, "obd").model_fields
    parameters = [p for command in commands.values() for p in command.params]
    flags = {p.opts[0] for p in parameters if p.opts[0][0] == "-" and p.name not in of_obd}
    assert absent([*commands, *flags], text_of("docs/cli.md")) == []


def test_every_method_of_a_model_is_described():
    names = [name for name in dir(gn.Model) if not name.startswith("_")]
    assert absent(names, text_of("docs/python.md")) == []
