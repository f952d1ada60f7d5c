"""The specs that `graphnet new` prints. Each takes its sizes from the data."""

from importlib.resources import files

from graphnet.errors import SpecError, suggest

TEMPLATES = {
    "tabular": "a small network for any table, for classes or numbers",
    "linear": "linear or logistic regression, as a baseline",
    "images": "a convolutional network for a folder of images or IDX files",
    "autoencoder": "maps each row of a table to two numbers; needs no target",
}


def template(name: str) -> str:
    """As JSON text."""
    if name not in TEMPLATES:
        raise SpecError(f"there is no template {name!r}. {suggest(name, TEMPLATES)}")
    return files(__name__).joinpath(f"{name}.json").read_text(encoding="utf-8")
