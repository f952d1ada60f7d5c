"""The data that `fit` and the passes get."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from graphnet.data import Dataset
from graphnet.errors import DataError
from graphnet.spec import PassSpec
from graphnet.state.inference import require_rows
from graphnet.state.model_state import ModelState
from graphnet.state.training_data import training_examples
from graphnet.train.trainer import Trainer


class Bookmark:
    """Lets a long pass record its progress. Unless the run has checkpoints, it records nothing."""

    def mark(self, number: int, model: Any, notes: Any) -> None:
        """Records `model` after round `number`, with any `notes` that JSON can hold."""

    def last(self) -> tuple[Any, Any] | None:
        """On resuming, returns the model and the notes that were last marked. Otherwise None."""
        return None


@dataclass(frozen=True)
class Examples:
    """The data that a pass is given: the training and validation rows, if there are any."""

    train: Dataset | None = None
    validation: Dataset | None = None
    progress: bool = False  # whether to show progress bars
    bookmark: Bookmark = field(default_factory=Bookmark)

    def require(self) -> Dataset:
        """Returns the training data, or raises a `DataError` that asks the user for some."""
        if self.train is None:
            raise DataError(
                "this pass needs training data, as arrays or a file: model.apply(name, x, y)."
            )
        return self.train


def gather_examples(
    trainer: Trainer, x: object, y: object, row_weights: object, validation: object, progress: bool
) -> Examples:
    """Reads and checks the arguments of `fit`, and holds out the validation rows.

    `validation` is a share of `x`, a pair, or anything that `x` may be.
    """
    model, is_trained = trainer.model, trainer.state.step > 0
    split = model.split_for(float(validation)) if isinstance(validation, Real) else None
    train = None
    if x is not None:
        train = _checked(training_examples(model, x, y, row_weights, split, is_trained))
    if validation is None:
        return Examples(train, None, progress)
    if isinstance(validation, Real):
        if train is None:
            raise DataError(
                "a share can be held out only of arrays or a file; pass a pair instead."
            )
        return Examples(*model.split_data(train, float(validation)), progress)
    try:
        held_out = _checked(model.preprocessor.examples(*_parts(model, validation, y)))
    except DataError as error:
        raise DataError(f"in the validation data: {error}") from error
    return Examples(train, held_out, progress)


def examples_for_pass(
    trainer: Trainer,
    entry: PassSpec,
    x: object,
    y: object,
    row_weights: object,
    validation: object,
    progress: bool,
) -> Examples:
    """As `gather_examples`, for `Model.apply`. Some passes can do without targets."""
    if y is None and not entry.plugin.needs_targets:
        x = x if x is None else _with_any_targets(trainer, x, row_weights)
        row_weights = None
        if not isinstance(validation, Real | tuple | None):
            validation = _with_any_targets(trainer, validation)
    data = gather_examples(trainer, x, y, row_weights, validation, progress)
    lacks_weights = data.train is not None and data.train.row_weights is None
    fits_targets = entry.plugin.needs_targets or entry.plugin.fits_targets
    if lacks_weights and fits_targets and trainer.state.row_weighted:
        raise DataError(
            f"the model was trained with row weights, and without them {entry.name!r} would fit "
            "it to another loss. Pass row_weights: the same ones, or ones for equal rows."
        )
    return data


def _with_any_targets(trainer: Trainer, x: object, row_weights: object = None) -> Dataset:
    """Reads the inputs, and the targets too if the file or table holds them."""
    model, source = trainer.model, None
    if isinstance(x, Dataset):
        return model.preprocessor.examples(x, None, row_weights)
    if model.graph.targets:
        # If the inputs are at fault, the last line raises the error again.
        with suppress(DataError):
            source = model.preprocessor.open(x)
    if source is not None and source.has_targets:
        return training_examples(model, source, None, row_weights, None, trainer.state.step > 0)
    if row_weights is not None:
        raise DataError("row_weights go with targets, and this data has none.")
    return model.preprocessor.inputs(x)


def narrowed_for(model: ModelState, data: Examples) -> Examples:
    """The data without the features that a pass has removed since it was read."""
    train, validation = (
        x and model.preprocessor.examples(x) for x in (data.train, data.validation)
    )
    return replace(data, train=train, validation=validation)


def _parts(model: ModelState, validation: object, y: object) -> list[object]:
    """The arguments of `Preprocessor.examples`. A file's target has the same name as in `x`."""
    if isinstance(validation, tuple) or (isinstance(validation, list) and model.graph.targets):
        if not 1 <= len(validation) <= 3:
            raise DataError("it must be (x, y), (x, y, row_weights), a file or a share.")
        return list(validation)
    return [validation, y if isinstance(y, str) else None]


def _checked(data: Dataset) -> Dataset:
    require_rows(data)
    data.check_finite()
    return data
