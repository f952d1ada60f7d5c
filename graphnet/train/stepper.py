"""`step`, with a fast path for arrays like the ones before.

For a small network, checking the data and finding the executable take several times as long as
the step itself.
"""

from dataclasses import dataclass

import numpy as np

from graphnet.data import Dataset
from graphnet.data.quick_check import QuickCheck
from graphnet.runtime import Executable
from graphnet.train.step_programs import StepPrograms
from graphnet.train.trainer import Trainer


@dataclass(frozen=True, slots=True)
class _Call:
    """A step that can be repeated on other arrays of the same shapes and types."""

    forms: tuple[object, ...]  # the shapes and dtypes of x and y
    quick_check: QuickCheck
    programs: StepPrograms
    masked: frozenset[str]
    executable: Executable
    input: str
    input_shape: tuple[int, ...]
    target: str
    target_shape: tuple[int, ...]


class Stepper:
    """Makes single steps with one trainer, and remembers the last so that it can repeat it."""

    def __init__(self, trainer: Trainer):
        self.trainer = trainer
        self._last: _Call | None = None

    def step(self, x: object, y: object, row_weights: object) -> float:
        """Checks a batch and trains on it. Returns the loss before the update."""
        trainer, last = self.trainer, self._last
        model, forms = trainer.model, None
        if type(x) is np.ndarray and type(y) is np.ndarray and row_weights is None:
            forms = x.shape, x.dtype, y.shape, y.dtype
            if (
                last
                and forms == last.forms
                and model.preprocessor.quick_check is last.quick_check
                and trainer.programs is last.programs
                and model.parameters.masked is last.masked
                and last.quick_check.allows(x, y)
            ):
                inputs = x if x.shape == last.input_shape else x.reshape(last.input_shape)
                targets = y if y.shape == last.target_shape else y.reshape(last.target_shape)
                feeds = {last.input: inputs, last.target: targets}
                # A failed step changes nothing, so the slow path can repeat it and explain it.
                if (loss := trainer.repeat_step(last.executable, feeds, len(x))) is not None:
                    return loss
        model.graph.require_loss()
        batch = model.preprocessor.examples(x, y, row_weights)
        loss = trainer.step(batch)
        self._last = self._repeatable(forms, batch) if forms else None
        return loss

    def _repeatable(self, forms: tuple[object, ...], batch: Dataset) -> _Call | None:
        """None unless x and y are fed as they are, which is when there is a quick check."""
        trainer, model, feeds = self.trainer, self.trainer.model, batch.feeds()
        if (quick_check := model.preprocessor.quick_check) is None or len(feeds) != 2:
            return None
        executable = trainer.executable(batch, batch.rows)
        (x_name, x), (y_name, y) = feeds.items()
        facts = forms, quick_check, trainer.programs, model.parameters.masked, executable
        return _Call(*facts, x_name, x.shape, y_name, y.shape)
