"""The pages on the vocabulary say what the code does."""

import re
from pathlib import Path

import pytest

import graphnet as gn
from graphnet.plugin import registered

DOCS = Path(__file__).parents[2] / "docs"


def text_of(page):
    return (DOCS / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["passes.md", "plugins.md"])
def test_the_samples_run(page):
    samples = re.findall(r"```python\n(.*?)```", text_of(page), re.DOTALL)
    assert samples
    exec("\n".join(samples), {"__name__": "sample"})


@pytest.mark.parametrize("kind", [gn.Op, gn.Loss, gn.Initializer, gn.Optimizer, gn.Pass])
def test_every_built_in_and_option_is_described(kind):
    text = text_of("passes.md" if kind is gn.Pass else "ops.md")
    for name, plugin in registered(kind).items():
        if plugin.__module__.partition(".")[0] in ("graphnet", "graphnet_passes"):
            assert [word for word in [name, *plugin.model_fields] if f"`{word}`" not in text] == []
            assert plugin.__doc__
            assert all(field.description for field in plugin.model_fields.values())
