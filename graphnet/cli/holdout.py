"""Reads the data of `train` or a pass's command, and sets the validation rows apart."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import graphnet as gn
from graphnet.cli.display import note
from graphnet.cli.options import target_columns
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

    @property
    def y(self) -> str | list[str] | None:
        return target_columns(self.target)

    def share_of(self, rows: int) -> float | None:
        """The share of so many rows that a new model holds out."""
        if self.validation is None:
            return USUAL_SHARE if rows >= _FEWEST_ROWS_TO_SPLIT else None
        return None if isinstance(self.validation, Path) else self.validation

    def read(self, model: gn.Model, path: Path, source: gn.Source | None = None) -> gn.Dataset:
        """The rows of `path`, with targets and row weights. `source` is `path`, if it is open."""
        source = source or model.open_data(path, self.y)
        weights = _numbers_in(source, self.row_weights, path) if self.row_weights else None
        examples = model.dataset(source, row_weights=weights)
        try:
            examples.check_finite()
        except gn.DataError as error:
            raise gn.DataError(f"{path}: {error}") from error
        return examples


@dataclass(frozen=True)
class Holdout:
    """The rows to train on, and those that are held out for validation."""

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


def hold_out_if_labelled(model: gn.Model, files: DataFiles) -> Holdout:
    """For a pass that can do without targets. Of data without them, no share is held out."""
    if files.target or files.row_weights:
        return hold_out(model, files)
    source = None
    with suppress(gn.DataError):  # A fault in the inputs is raised again below.
        source = model.open_data(files.data)
    graph = model.layers
    if graph.losses and source is not None and (source.has_targets or not graph.targets):
        return hold_out(model, files, files.read(model, files.data, source))
    train, *held_out = (model.input_data(path) for path in files.paths)
    note(f"Using only the inputs of {files.data}, since it has no targets for this model.")
    return Holdout(train, next(iter(held_out), None))


def hold_out(model: gn.Model, files: DataFiles, examples: gn.Dataset | None = None) -> Holdout:
    """Splits the data as --validation says. `examples` is the data, if it has been read."""
    examples = files.read(model, files.data) if examples is None else examples
    validation = files.validation
    if validation is None and examples.rows < _FEWEST_ROWS_TO_SPLIT:
        note(f"With only {counted(examples.rows, 'row')}, none is held out.")
        validation = 0
    if isinstance(validation, Path) or validation == 0:
        model.validation_split = None  # Every row is trained on from now on.
        if not isinstance(validation, Path):
            return Holdout(examples, None)
        held_out = files.read(model, validation)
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


def _numbers_in(source: gn.Source, column: str, path: Path) -> NDArray[np.float64]:
    if not isinstance(source.x, gn.Table):
        raise gn.DataError(f"{path} is not a table, so it has no column {column!r}.")
    try:
        return source.x.text(column).astype(np.float64)
    except ValueError as error:
        raise gn.DataError(f"{path}: {column!r} must hold plain numbers: {error}.") from None
