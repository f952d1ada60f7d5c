"""Reads the data of `train` and `prune`, and sets the validation rows apart."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from graphnet.cli.display import counted, note
from graphnet.data import Dataset
from graphnet.errors import DataError
from graphnet.training import Model

_FEWEST_ROWS_TO_SPLIT = 10


@dataclass(frozen=True)
class Holdout:
    train: Dataset
    validation: Dataset | None

    @property
    def judged(self) -> Dataset:
        """The rows on which results are reported."""
        return self.validation or self.train

    @property
    def description(self) -> str:
        return counted(self.judged.rows, "held-out row" if self.validation else "training row")


def parse_validation(text: str | None) -> float | Path | None:
    if text is None:
        return None
    try:
        share = float(text)
    except ValueError:
        return Path(text)
    if not 0 <= share < 1:
        raise DataError(f"--validation takes a file or a share from 0 to below 1, not {text}.")
    return share


def hold_out(
    model: Model, path: Path, target: str | None, validation: float | Path | None
) -> Holdout:
    examples = _read(model, path, target)
    if validation is None and examples.rows < _FEWEST_ROWS_TO_SPLIT:
        note(f"With only {counted(examples.rows, 'row')}, none is held out.")
        validation = 0
    if isinstance(validation, Path) or validation == 0:
        model.core.split = None  # Every row is trained on from now on.
        held_out = _read(model, validation, target) if isinstance(validation, Path) else None
        if isinstance(validation, Path) and validation.samefile(path):
            warnings.warn("the validation data is the training data.", stacklevel=1)
        return Holdout(examples, held_out)
    saved = model.core.split
    parts = Holdout(*model.split(examples, validation))
    if model.core.counters.step and model.core.split != saved:
        warnings.warn(
            "the model was not trained with this split. If it has seen this data, the held-out "
            "figures are too good: give unseen rows with --validation FILE.",
            stacklevel=1,
        )
    return parts


def _read(model: Model, path: Path, target: str | None) -> Dataset:
    examples = model.core.intake.examples(path, target)
    try:
        examples.check_finite()
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
    return examples
