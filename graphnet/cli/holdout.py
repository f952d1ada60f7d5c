"""Reads the data of `train` or a pass's command, and sets the validation rows apart."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import graphnet as gn
from graphnet.cli.data_summary import show_data_summary
from graphnet.cli.display import note
from graphnet.cli.options import named
from graphnet.text import counted

_FEWEST_ROWS_TO_SPLIT = 10
USUAL_SHARE = 0.1


@dataclass(frozen=True)
class DataFiles:
    """What a command's arguments say about its data."""

    data: Path
    target: list[str] | None
    validation: float | Path | None  # a share or a file
    row_weights: str | None  # a column

    @property
    def paths(self) -> list[Path]:
        return [self.data, *([self.validation] if isinstance(self.validation, Path) else [])]


@dataclass(frozen=True)
class Holdout:
    train: gn.Dataset
    validation: gn.Dataset | None

    @property
    def judged(self) -> gn.Dataset:
        """The rows on which results are reported."""
        return self.validation or self.train

    @property
    def description(self) -> str:
        return counted(self.judged.rows, "held-out row" if self.validation else "training row")


def parse_validation(text: str | None) -> float | Path | None:
    if text is None:
        return None
    try:
        share = float(text.removesuffix("%"))
    except ValueError:
        return Path(text)
    if not 0 <= share < 1 or text.endswith("%"):
        raise gn.DataError(f"--validation takes a file or a share from 0 to below 1, not {text}.")
    return share


def with_data_keys(spec: gn.Spec, **flags: object) -> gn.Spec:
    """The flags that were given replace keys of the spec's `data`."""
    given = {key: value for key, value in flags.items() if value is not None}
    return spec.replace(data=(spec.data or gn.DataSpec()).replace(**given)) if given else spec


def with_split_columns(model: gn.Model, time: str | None, group: str | None) -> gn.Model:
    spec = with_data_keys(model.spec, time=time, group=group)
    if spec == model.spec:
        return model
    model = model.rebuild(spec)
    model.validation_split = None  # It was trained with other rows held out.
    return model


def compile_on(
    spec: gn.Spec,
    files: DataFiles,
    task: str | None,
    tokenizer: Path | None,
    backend: str,
    threads: int | None,
    precision: str | None,
) -> tuple[gn.Model, Holdout]:
    """A new model, which has learnt its encoding from the rows that it is to train on."""
    # What is wrong apart from the data is found before that is read.
    gn.Backend(backend, threads=threads, precision=precision)
    if spec.loss is None:
        gn.summary(spec)  # Any other fault of the spec comes first.
        raise gn.SpecError('the spec has no loss to train on. Add one, such as "loss": "auto".')
    spec = with_data_keys(spec, task=task)
    source = gn.open_data(spec, files.data, named(files.target))
    source.remarks = {}
    share = None if isinstance(files.validation, Path) else files.validation
    if files.validation is None and source.rows >= _FEWEST_ROWS_TO_SPLIT:
        share = USUAL_SHARE
    ranks = gn.launched_ranks()
    model = gn.compile(
        spec,
        data=source,
        validation=share,
        tokenizer=tokenizer,
        backend=backend,
        threads=threads,
        comm=ranks,
        precision=precision,
    )
    examples = _read(model, files, files.data, source)
    show_data_summary(model, source.remarks, is_chosen=spec.loss == "auto" and not task)
    return model, _split(model, examples, files)


def hold_out(model: gn.Model, files: DataFiles) -> Holdout:
    return _split(model, _read(model, files, files.data), files)


def hold_out_if_labelled(model: gn.Model, files: DataFiles) -> Holdout:
    """For a pass that can do without targets. Of data without them, no share is held out."""
    if files.target or files.row_weights:
        return hold_out(model, files)
    source = None
    with suppress(gn.DataError):  # If the inputs are at fault, reading them alone says so.
        source = model.open_data(files.data)
    graph = model.layers
    if graph.losses and source is not None and (source.has_targets or not graph.targets):
        return _split(model, _read(model, files, files.data, source), files)
    train, *held_out = (model.input_data(path) for path in files.paths)
    note(f"Using only the inputs of {files.data}, since it has no targets for this model.")
    return Holdout(train, next(iter(held_out), None))


def _split(model: gn.Model, examples: gn.Dataset, files: DataFiles) -> Holdout:
    validation = files.validation
    if validation is None and examples.rows < _FEWEST_ROWS_TO_SPLIT:
        note(f"With only {counted(examples.rows, 'row')}, none is held out.")
        validation = 0
    if isinstance(validation, Path) or validation == 0:
        model.validation_split = None  # Every row is trained on from now on.
        if not isinstance(validation, Path):
            return Holdout(examples, None)
        held_out = _read(model, files, validation)
        if validation.samefile(files.data):
            warnings.warn("the validation data is the training data.", stacklevel=1)
        return Holdout(examples, held_out)
    saved = model.validation_split
    parts = Holdout(*model.split(examples, validation))
    if (data := model.spec.data) and data.window:
        note("Holding out the latest steps.")
    elif data and data.split_columns:
        kind = f"{'the latest' if data.time else 'whole'} {'groups' if data.group else 'rows'}"
        note(f"Holding out {kind}, by {' and '.join(map(repr, data.split_columns))}.")
    if model.train_state.step and model.validation_split != saved:
        warnings.warn(
            "the model was not trained with this split. If it has seen this data, the held-out "
            "figures are too good: give unseen rows with --validation FILE.",
            stacklevel=1,
        )
    return parts


def _read(
    model: gn.Model, files: DataFiles, path: Path, source: gn.Source | None = None
) -> gn.Dataset:
    """`source` is `path`, if that is open already."""
    source = source or model.open_data(path, named(files.target))
    weights = _numbers_in(source, files.row_weights, path) if files.row_weights else None
    examples = model.dataset(source, row_weights=weights)
    try:
        examples.check_finite()
    except gn.DataError as error:
        raise gn.DataError(f"{path}: {error}") from error
    return examples


def _numbers_in(source: gn.Source, column: str, path: Path) -> NDArray[np.float64]:
    if not isinstance(source.x, gn.Table):
        raise gn.DataError(f"{path} is not a table, so it has no column {column!r}.")
    try:
        return source.x.text(column).astype(np.float64)
    except ValueError as error:
        raise gn.DataError(f"{path}: {column!r} must hold plain numbers: {error}.") from None
