"""The arguments SPEC and MODEL: opens them, and says what to do with a file of the wrong kind."""

from pathlib import Path

import graphnet as gn

_DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".npy", ".npz")


def require_spec_or_model(path: Path) -> Path:
    suffix = _foreign_suffix(path)
    if suffix == ".onnx":
        raise gn.GraphnetError(f"{path} is ONNX. Make a model of it first: graphnet import {path}")
    if suffix in _DATA_SUFFIXES:
        raise gn.GraphnetError(
            f"{path} is data, but a spec or a model comes first. "
            "To write a spec: graphnet new tabular > net.json"
        )
    return path


def require_model(path: Path) -> Path:
    suffix = _foreign_suffix(path)
    if suffix == ".json":
        raise gn.GraphnetError(
            f"{path} is a spec, not a model. To train one: graphnet train {path}"
        )
    if suffix in _DATA_SUFFIXES:
        raise gn.GraphnetError(f"{path} is data, but the model comes first.")
    return require_spec_or_model(path)


def model_of(
    source: Path, threads: int | None = None, comm: object = None, precision: str | None = None
) -> gn.Model:
    """For the commands that read no data."""
    if gn.is_model_file(source):
        return gn.load(source, threads=threads, precision=precision, comm=comm)
    spec = gn.load_spec(source)
    if gn.auto_keys(spec):
        raise gn.GraphnetError(
            f'{source} takes what is "auto" from the data. '
            "Train it, and give the model in its place; or state those values."
        )
    return gn.compile(spec, threads=threads, precision=precision, comm=comm)


def _foreign_suffix(path: Path) -> str | None:
    """That of a file which exists and is no model."""
    return path.suffix.lower() if path.is_file() and not gn.is_model_file(path) else None
