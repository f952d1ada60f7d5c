"""Opens the arguments SPEC and MODEL, and explains what to do with a file of the wrong kind."""

from pathlib import Path

import graphnet as gn

_DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".npy", ".npz")


def require_spec_or_model(path: Path) -> Path:
    if _is_template(path):
        return path
    suffix = _suffix_unless_model(path)
    if suffix == ".onnx":
        raise gn.GraphnetError(f"{path} is ONNX. Make a model of it first: graphnet import {path}")
    if suffix in _DATA_SUFFIXES or path.is_dir():
        example = f"images {path}" if path.is_dir() else f"tabular {path} --target COL"
        raise gn.GraphnetError(
            f"{path} is data, but a spec or a model comes first. "
            f"A template will do: graphnet train {example}"
        )
    if not (path.exists() or path.suffix):
        templates = ", ".join(gn.templates.TEMPLATES)
        raise gn.GraphnetError(f"{path} is neither a file nor one of the templates: {templates}.")
    return path


def require_model(path: Path) -> Path:
    suffix = _suffix_unless_model(path)
    if suffix in _DATA_SUFFIXES or path.is_dir():
        raise gn.GraphnetError(f"{path} is data, but the model comes first.")
    if suffix == ".json" or _is_template(path):
        raise gn.GraphnetError(
            f"{path} is a spec, not a model. To train one: graphnet train {path}"
        )
    return require_spec_or_model(path) if path.exists() else path


def open_spec(source: Path) -> gn.Spec:
    """The spec in a file, or the template of that name if there is no such file."""
    return gn.template(str(source)) if _is_template(source) else gn.load_spec(source)


def open_model(
    source: Path, threads: int | None = None, precision: str | None = None, mpi: bool | None = None
) -> gn.Model:
    """The model for a command that reads no data.

    `mpi` is the flag of a command that shows schedules. They have the all-reduces if it is set, or
    if mpiexec started this process.
    """
    comm = None if mpi is None else gn.Ranks(shares_rows=mpi or gn.launched_ranks().size > 1)
    if gn.is_model_file(source):
        return gn.load(source, threads=threads, precision=precision, comm=comm)
    spec = open_spec(source)
    if gn.auto_keys(spec):
        raise gn.GraphnetError(
            f'{source} takes what is "auto" from the data. '
            "Train it, and give the model in its place; or state those values."
        )
    return gn.compile(spec, threads=threads, precision=precision, comm=comm)


def _is_template(path: Path) -> bool:
    return str(path) in gn.templates.TEMPLATES and not path.is_file()


def _suffix_unless_model(path: Path) -> str | None:
    return path.suffix.lower() if path.is_file() and not gn.is_model_file(path) else None
