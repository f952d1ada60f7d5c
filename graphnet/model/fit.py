"""One call of `fit`: the passes that come first, the training loop, the passes that come last."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from graphnet.data import Dataset
from graphnet.errors import DataError, SpecError
from graphnet.model.checkpoints import Checkpoints
from graphnet.model.examples import Examples, gather_examples, narrowed_for
from graphnet.model.inspection import health
from graphnet.model.passes import pending, run_pending
from graphnet.state.model_state import ModelState
from graphnet.state.train_state import NEVER, run_length
from graphnet.train import stopping
from graphnet.train.batches import Batches
from graphnet.train.history import History
from graphnet.train.interrupts import shielded
from graphnet.train.steps import too_few_rows
from graphnet.train.stream import Stream, is_stream
from graphnet.train.trainer import Goal, Loop

if TYPE_CHECKING:
    from graphnet.model.model import Model

# Called after each epoch. It stops the run by returning True.
Callback: TypeAlias = "Callable[[Model, History], bool | None]"


@dataclass(frozen=True)
class Fit:
    model: Model
    epochs: int | None
    steps: int | None
    batch_size: int | None
    shuffle: bool | None
    callbacks: Sequence[Callback]
    before_pass: Callable[[Model], object] | None
    checkpoints: Checkpoints | None
    progress: bool
    diagnose: bool

    def run(self, x: object, y: object, row_weights: object, validation: object) -> History:
        self._check_options(validation)
        stream, data = self._read(x, y, row_weights, validation)
        if (checkpoints := self.checkpoints) is None:
            return self._run(self._goal(), stream, data, History())
        history = checkpoints.begin(self.model, data)
        goal = self._total() if checkpoints.resume else self._goal()
        with checkpoints.saving():
            if checkpoints.resume:
                self._wind_up(goal, stream, data, history)
            return self._run(goal, stream, data, history)

    def _run(
        self, goal: Goal, stream: Iterable[object] | None, data: Examples, history: History
    ) -> History:
        model = self.model
        run_pending(model, "prepare_model", data)
        if edits := pending(model._state, "edit_model"):
            if not model._state.counters.has_finished(model._state.train):
                sooner = Goal(*map(min, goal, _end_of_run(model._state)))
                self._train(sooner, stream, data, history)
            self._edit_if_finished(data, history)
        if history.stopped_by in (None, "epochs", "steps"):
            self._train(goal, stream, data, history)
        if not edits or history.pending:
            self._diagnose(data, history)
        return history

    def _check_options(self, validation: object) -> None:
        core = self.model._state
        core.graph.require_loss()
        _check_count("epochs", self.epochs, 0)
        _check_count("steps", self.steps, 0)
        _check_count("batch_size", self.batch_size, 1)
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise SpecError("callbacks must be a list of functions f(model, history).")
        if not isinstance(self.checkpoints, Checkpoints | None):
            raise SpecError("checkpoints must be a gn.Checkpoints(path).")
        if core.train.early_stopping and validation is None:
            raise DataError(
                "train.early_stopping needs validation data: pass validation=(x, y), or a share "
                "to hold out, such as validation=0.1."
            )

    def _read(
        self, x: object, y: object, row_weights: object, validation: object
    ) -> tuple[Iterable[object] | None, Examples]:
        core = self.model._state
        if is_stream(x, y, core):
            if row_weights is not None or self.batch_size is not None or self.shuffle:
                raise DataError(
                    "with no y, x is a stream, whose items are the batches, in their order. So it "
                    "takes no batch_size or shuffle, and an item is (x, y) or (x, y, row_weights)."
                )
            return x, gather_examples(core, None, None, None, validation, self.progress)
        if (size := self.batch_size or core.train.batch_size) < core.min_rows:
            raise too_few_rows(core, size)
        if x is None and (x := core.spec.data_path) is None:
            raise DataError(
                "there is no data: pass x and y, or name a file in the spec's data.path."
            )
        return None, gather_examples(core, x, y, row_weights, validation, self.progress)

    def _goal(self) -> Goal:
        core = self.model._state
        counters = core.counters
        if self.epochs is not None or self.steps is not None:
            return Goal(
                NEVER if self.epochs is None else counters.epoch + self.epochs,
                NEVER if self.steps is None else counters.step + self.steps,
            )
        if counters.has_finished(core.train) and pending(core, "edit_model"):
            return Goal(step=counters.step)  # Only the passes are left to do.
        return _end_of_run(core)

    def _total(self) -> Goal:
        """On resuming, epochs and steps count from the start of the run."""
        core = self.model._state
        counters, (epochs, steps) = core.counters, run_length(core.train)
        if self.epochs is not None or self.steps is not None:
            epochs, steps = (NEVER if each is None else each for each in (self.epochs, self.steps))
        if (begun := counters.epochs_begun) > epochs or counters.run_steps > steps:
            raise SpecError(
                f"the run has already reached epoch {begun:,} and step {counters.run_steps:,}. "
                "On resuming, the length that is asked for is the total, so it must be no less."
            )
        return Goal(counters.first_epoch + epochs, counters.first_step + steps)

    def _wind_up(
        self, goal: Goal, stream: Iterable[object] | None, data: Examples, history: History
    ) -> None:
        """For a run that was cut off after its last step."""
        core = self.model._state
        if pending(core, "edit_model") and core.counters.has_finished(core.train):
            goal = Goal(step=core.counters.step)
        if core.counters.stopped or not goal.reached(core.counters):
            return
        if core.counters.row and not self._is_editing:
            source, validation = self._feeds(stream, data)
            Loop(core, source, validation, goal, history).run(progress=False)
        with shielded():
            stopping.restore_best(core)

    def _train(
        self, goal: Goal, stream: Iterable[object] | None, data: Examples, history: History
    ) -> None:
        model, core = self.model, self.model._state
        if reason := goal.reached(core.counters):
            history.stopped_by = history.stopped_by or reason
            return

        def after_epoch() -> bool:
            verdicts = [callback(model, history) for callback in self.callbacks]
            stops = any(isinstance(verdict, bool | np.bool_) and verdict for verdict in verdicts)
            return bool(core.backend.ranks.largest("end an epoch", stops))

        history.stopped_by = None
        source, validation = self._feeds(stream, data)
        after_steps = self.checkpoints.save_if_due if self.checkpoints else lambda: None
        loop = Loop(core, source, validation, goal, history, after_steps, after_epoch)
        history.stopped_by = loop.run(self.progress)

    def _feeds(
        self, stream: Iterable[object] | None, data: Examples
    ) -> tuple[Batches | Stream, Dataset | None]:
        """What to train on and to validate on, as the model takes them now."""
        core = self.model._state
        data = narrowed_for(core, data)
        if stream is not None:
            return Stream(core, stream), data.validation
        shuffle = core.train.shuffle if self.shuffle is None else self.shuffle
        batch_size = int(self.batch_size or core.train.batch_size)
        return Batches(core, data.require(), batch_size, shuffle), data.validation

    def _edit_if_finished(self, data: Examples, history: History) -> None:
        core = self.model._state
        if core.counters.has_finished(core.train):
            with shielded():
                stopping.restore_best(core)
            self._diagnose(data, history)
            if self.before_pass and not self._is_editing:
                self.before_pass(self.model)
            if self.checkpoints:
                self.checkpoints.begin_edits()
                data = replace(data, bookmark=self.checkpoints)
            run_pending(self.model, "edit_model", data)
            return
        history.pending = [entry.name for entry in pending(core, "edit_model")]
        limits = zip(run_length(core.train), ("epochs", "steps"), strict=True)
        length = " or ".join(f"{count} {unit}" for count, unit in limits if count != NEVER)
        names = ", ".join(map(repr, history.pending))
        warnings.warn(f"pass {names} is pending until training reaches {length}", stacklevel=5)

    @property
    def _is_editing(self) -> bool:
        return bool(self.checkpoints and self.checkpoints.edits)

    def _diagnose(self, data: Examples, history: History) -> None:
        if self.diagnose and (rows := data.train or data.validation):
            core = self.model._state
            history.findings = health.diagnose(core, core.intake.examples(rows))
            for finding in history.findings:
                warnings.warn(finding, stacklevel=1)


def _end_of_run(core: ModelState) -> Goal:
    """Where `spec.train` ends; or, once past that, where it next would."""
    counters, (epochs, steps) = core.counters, run_length(core.train)
    return Goal(
        counters.epoch + epochs - counters.run_epochs % epochs,
        counters.step + steps - counters.run_steps % steps,
    )


def _check_count(name: str, value: object, least: int) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SpecError(f"{name} must be a whole number, {least} or more, not {value!r}.")
