"""The arguments SPEC and MODEL: opens them, and says what to do with a file of the wrong kind."""

from pathlib import Path

from graphnet.errors import GraphnetError
from graphnet.model import Model, api, is_model_file
from graphnet.spec import load_spec
from graphnet.spec.auto import auto_keys

_DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".npy", ".npz")


def require_spec_or_model(path: Path) -> Path:
    suffix = _foreign_suffix(path)
    if suffix == ".onnx":
        raise GraphnetError(f"{path} is ONNX. Make a model of it first: graphnet import {path}")
    if suffix in _DATA_SUFFIXES:
        raise GraphnetError(
            f"{path} is data, but a spec or a model comes first. "
            "To write a spec: graphnet new tabular > net.json"
        )
    return path


def require_model(path: Path) -> Path:
    suffix = _foreign_suffix(path)
    if suffix == ".json":
        raise GraphnetError(f"{path} is a spec, not a model. To train one: graphnet train {path}")
    if suffix in _DATA_SUFFIXES:
        raise GraphnetError(f"{path} is data, but the model comes first.")
    return require_spec_or_model(path)


def model_of(source: Path, threads: int | None = None, comm: object = None) -> Model:
    """For the commands that read no data."""
    if is_model_file(source):
        return api.load(source, threads=threads, comm=comm)
    spec = load_spec(source)
    if auto_keys(spec):
        raise GraphnetError(
            f'{source} takes what is "auto" from the data. '
            "Train it, and give the model in its place; or state those values."
        )
    return api.compile(spec, threads=threads, comm=comm)


def _foreign_suffix(path: Path) -> str | None:
    """That of a file which exists and is no model."""
    return path.suffix.lower() if path.is_file() and not is_model_file(path) else None
