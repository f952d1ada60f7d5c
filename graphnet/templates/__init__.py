"""The specs that `graphnet new` prints. Each takes its sizes from the data."""

import json
from importlib.resources import files

from graphnet.errors import SpecError, suggest
from graphnet.spec import Spec, load_spec

TEMPLATES = {
    "tabular": "an ensemble for any table, for classes or numbers: the most accurate",
    "mlp": "one small network for a table: quick, and easy to prune and to read",
    "linear": "linear or logistic regression, as a baseline",
    "images": "a convolutional network for a folder of images or IDX files",
    "text": "reads a column of text, or a pair, for classes or numbers",
    "forecast": "predicts the next steps of a table in time order, from the steps before",
    "autoencoder": "maps each row of a table to two numbers; needs no target",
}


def template(name: str) -> Spec:
    """Returns the spec of the template `name`. Give it to `gn.compile` with the data."""
    return load_spec(json.loads(template_text(name)))


def template_text(name: str) -> str:
    """Returns the template `name` as JSON text, laid out for editing."""
    if name not in TEMPLATES:
        raise SpecError(f"there is no template {name!r}. {suggest(name, TEMPLATES)}")
    return files(__name__).joinpath(f"{name}.json").read_text(encoding="utf-8")
