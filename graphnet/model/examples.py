"""The data that `fit` and the passes get."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

from graphnet.data import Dataset
from graphnet.errors import DataError
from graphnet.state.fit_encoding import training_examples
from graphnet.state.inference import require_rows
from graphnet.state.model_state import ModelState

if TYPE_CHECKING:
    from graphnet.model.model import Model


class Bookmark:
    """Where a long pass keeps its place. Unless the run has checkpoints, it keeps nothing."""

    def mark(self, number: int, model: Model, notes: Any) -> None:
        """After round `number`. `notes` is whatever else the pass needs, as JSON can hold it."""

    def last(self) -> tuple[Model, Any] | None:
        """On resuming: the model and the notes that were last marked."""
        return None


@dataclass(frozen=True)
class Examples:
    train: Dataset | None = None
    validation: Dataset | None = None
    progress: bool = False  # whether to show progress bars
    bookmark: Bookmark = field(default_factory=Bookmark)

    def require(self) -> Dataset:
        """The training data, for a pass that cannot do without."""
        if self.train is None:
            raise DataError(
                "this pass needs training data, as arrays or a file: model.apply(name, x, y)."
            )
        return self.train


def gather_examples(
    core: ModelState, x: object, y: object, row_weights: object, validation: object, progress: bool
) -> Examples:
    """`validation` is a share of `x`, a pair, or anything that `x` may be."""
    split = core.split_for(float(validation)) if isinstance(validation, Real) else None
    train = None if x is None else _checked(training_examples(core, x, y, row_weights, split))
    if validation is None:
        return Examples(train, None, progress)
    if isinstance(validation, Real):
        if train is None:
            raise DataError(
                "a share can be held out only of arrays or a file; pass a pair instead."
            )
        return Examples(*core.split_data(train, float(validation)), progress)
    try:
        held_out = _checked(core.intake.examples(*_parts(core, validation, y)))
    except DataError as error:
        raise DataError(f"in the validation data: {error}") from error
    return Examples(train, held_out, progress)


def narrowed_for(core: ModelState, data: Examples) -> Examples:
    """Without the features that a pass has removed since the data was read."""
    train, validation = (x and core.intake.examples(x) for x in (data.train, data.validation))
    return replace(data, train=train, validation=validation)


def _parts(core: ModelState, validation: object, y: object) -> list[object]:
    """The arguments of `Intake.examples`. A file has its target under the name that `x` has."""
    if isinstance(validation, tuple) or (isinstance(validation, list) and core.graph.targets):
        if not 1 <= len(validation) <= 3:
            raise DataError("it must be (x, y), (x, y, row_weights), a file or a share.")
        return list(validation)
    return [validation, y if isinstance(y, str) else None]


def _checked(data: Dataset) -> Dataset:
    require_rows(data)
    data.check_finite()
    return data
