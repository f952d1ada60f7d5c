"""Reads the data of `train` and `prune`, and sets the validation rows apart."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from graphnet.cli.display import note
from graphnet.cli.reading import show_reading
from graphnet.data import Dataset, Source
from graphnet.errors import DataError
from graphnet.graph import sketch
from graphnet.model import Model, api
from graphnet.runtime import Backend
from graphnet.runtime.mpi import launched_ranks
from graphnet.spec import DataSpec, Spec
from graphnet.state.fit_encoding import open_for
from graphnet.state.model_state import DEFAULT_SHARE
from graphnet.text import counted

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
        share = float(text.removesuffix("%"))
    except ValueError:
        return Path(text)
    if not 0 <= share < 1 or text.endswith("%"):
        raise DataError(f"--validation takes a file or a share from 0 to below 1, not {text}.")
    return share


def compile_on(
    spec: Spec,
    path: Path,
    target: str | None,
    task: str | None,
    validation: float | Path | None,
    backend: str,
    threads: int | None,
) -> tuple[Model, Holdout]:
    """A new model, which has learnt its encoding from the rows that it is to train on."""
    # What is wrong apart from the data is found before that is read.
    Backend(backend, threads=threads)
    if spec.loss is None:
        sketch(spec)[0].require_loss()
    if task:
        spec = spec.replace(data=(spec.data or DataSpec()).replace(task=task))
    source = open_for(spec, path, target)
    source.remarks = {}
    share = None if isinstance(validation, Path) else validation
    if validation is None and source.rows >= _FEWEST_ROWS_TO_SPLIT:
        share = DEFAULT_SHARE
    model = api.compile(
        spec, data=source, validation=share, backend=backend, threads=threads, comm=launched_ranks()
    )
    parts = _parted(model, _read(model, path, source), path, target, validation)
    show_reading(model, source.remarks, is_chosen=spec.loss == "auto" and not task)
    return model, parts


def hold_out(
    model: Model, path: Path, target: str | None, validation: float | Path | None
) -> Holdout:
    examples = _read(model, path, model._state.intake.open(path, target))
    return _parted(model, examples, path, target, validation)


def _parted(
    model: Model, examples: Dataset, path: Path, target: str | None, validation: float | Path | None
) -> Holdout:
    if validation is None and examples.rows < _FEWEST_ROWS_TO_SPLIT:
        note(f"With only {counted(examples.rows, 'row')}, none is held out.")
        validation = 0
    if isinstance(validation, Path) or validation == 0:
        model._state.split = None  # Every row is trained on from now on.
        if not isinstance(validation, Path):
            return Holdout(examples, None)
        held_out = _read(model, validation, model._state.intake.open(validation, target))
        if validation.samefile(path):
            warnings.warn("the validation data is the training data.", stacklevel=1)
        return Holdout(examples, held_out)
    saved = model._state.split
    parts = Holdout(*model.split(examples, validation))
    if model.train_state.step and model._state.split != saved:
        warnings.warn(
            "the model was not trained with this split. If it has seen this data, the held-out "
            "figures are too good: give unseen rows with --validation FILE.",
            stacklevel=1,
        )
    return parts


def _read(model: Model, path: Path, source: Source) -> Dataset:
    examples = model._state.intake.examples(source)
    try:
        examples.check_finite()
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
    return examples
