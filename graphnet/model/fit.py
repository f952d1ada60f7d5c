"""One call of `fit`: the passes that come first, the training loop, the passes that come last."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from graphnet.errors import DataError, SpecError
from graphnet.graph.losses import cross_validated
from graphnet.interrupts import signals_deferred
from graphnet.model.base import ModelBase
from graphnet.model.checkpoints import Checkpoints
from graphnet.model.examples import Examples, gather_examples, narrowed_for
from graphnet.model.inspection import health
from graphnet.model.passes import check_pending, pending, run_pending
from graphnet.spec import PassSpec
from graphnet.train.batches import Batches
from graphnet.train.callbacks import Callback
from graphnet.train.class_weights import with_class_weights
from graphnet.train.cross_validation import CrossValidation
from graphnet.train.evaluation import require_monitor
from graphnet.train.history import History
from graphnet.train.loop import Goal, Loop
from graphnet.train.step_programs import require_batch_rows
from graphnet.train.stream import Stream, is_stream
from graphnet.train.train_state import NEVER, run_length
from graphnet.train.trainer import Trainer


@dataclass(kw_only=True)
class Fit:
    """Decides what `Model.fit` runs, and has `Loop` train. Its fields are that method's options."""

    model: ModelBase
    epochs: int | None
    steps: int | None
    batch_size: int | None
    shuffle: bool | None
    callbacks: Sequence[Callback]
    before_pass: Callable[[Any], object] | None
    checkpoints: Checkpoints | None
    progress: bool
    diagnose: bool

    def run(self, x: object, y: object, row_weights: object, validation: object) -> History:
        self._check_options(validation)
        if self.checkpoints:
            self.checkpoints.restore_encoding(self.model)
        self._stream, self._data = self._read(x, y, row_weights, validation)
        if self._data.train and (
            graph := with_class_weights(self._trainer.model, self._data.train)
        ):
            self.model._trainer = self._trainer.copy(graph)
        if self._data.validation:
            require_monitor(self._trainer.model, self._data.validation)
        if (checkpoints := self.checkpoints) is None:
            self._history = History()
            return self._run(self._goal())
        self._history = checkpoints.begin_fit(self.model, self._data)
        goal = self._total() if checkpoints.resume else self._goal()
        with checkpoints.saving():
            if checkpoints.resume:
                self._finish_cut_off_epoch(goal)
            return self._run(goal)

    @property
    def _trainer(self) -> Trainer:
        """The model's present trainer. A pass, or resuming, gives it a new one."""
        return self.model._trainer

    @property
    def _waiting_passes(self) -> list[PassSpec]:
        return pending(self._trainer.model.spec, "edit_model")

    @property
    def _has_finished(self) -> bool:
        return self._trainer.state.has_finished(self._trainer.model.train)

    @property
    def _passes_begun(self) -> bool:
        return bool(self.checkpoints and self.checkpoints.passes_begun)

    def _run(self, goal: Goal) -> History:
        """Runs the first passes, trains, and runs the passes that wait for a trained model."""
        history = self._history
        for callback in self.callbacks:
            callback.on_start(self.model, history)
        run_pending(self.model, "prepare_model", self._data)
        if edits := self._waiting_passes:
            if not self._has_finished:
                check_pending(self.model, self._data)
                self._train(Goal(*map(min, goal, self._end_of_run())))
            self._edit_if_finished()
        if history.stopped_by in (None, "epochs", "steps"):
            self._train(goal)
        if not edits or history.pending:
            self._diagnose()
        for callback in self.callbacks:
            callback.on_end(self.model, history)
        return history

    def _check_options(self, validation: object) -> None:
        model = self._trainer.model
        model.graph.require_floats()
        model.graph.require_loss()
        _check_count("epochs", self.epochs, 0)
        _check_count("steps", self.steps, 0)
        _check_count("batch_size", self.batch_size, 1)
        if not isinstance(self.checkpoints, Checkpoints | None):
            raise SpecError("checkpoints must be a gn.Checkpoints(path).")
        rule = model.train.early_stopping
        if rule and not rule.needs_validation and not cross_validated(model.graph):
            problem = (
                f"early_stopping.monitor: {rule.monitor!r} needs a node 'ensemble_mean' with "
                '"cross_validate": true. Watch "loss" instead, on validation data.'
            )
            if any(node.op == "ensemble_mean" for node in model.graph.nodes):
                raise SpecError(problem)
            # Users often copy the template's `train` to a single network, so this is only a
            # warning.
            warnings.warn(f"this run will not stop early. {problem}", stacklevel=1)
        if rule and rule.needs_validation and validation is None:
            raise DataError(
                "train.early_stopping needs validation data: pass validation=(x, y), or a share "
                "to hold out, such as validation=0.1."
            )

    def _read(
        self, x: object, y: object, row_weights: object, validation: object
    ) -> tuple[Iterable[object] | None, Examples]:
        """The stream, if `x` is one, and the data that is in memory."""
        trainer, model = self._trainer, self._trainer.model
        if is_stream(x, y, model):
            if row_weights is not None or self.batch_size is not None or self.shuffle:
                raise DataError(
                    "with no y, x is a stream, whose items are the batches, in their order. So it "
                    "takes no batch_size or shuffle, and an item is (x, y) or (x, y, row_weights)."
                )
            if (rule := model.train.early_stopping) and not rule.needs_validation:
                raise DataError(
                    f"a stream has no folds, so early stopping cannot watch {rule.monitor!r}. "
                    'Pass arrays or a file, or watch "loss" on validation data.'
                )
            return x, gather_examples(trainer, None, None, None, validation, self.progress)
        require_batch_rows(model, self.batch_size or model.train.batch_size)
        if x is None and (x := model.spec.data_path) is None:
            raise DataError(
                "there is no data: pass x and y, or name a file in the spec's data.path."
            )
        return None, gather_examples(trainer, x, y, row_weights, validation, self.progress)

    def _goal(self) -> Goal:
        """The epoch and the step at which this call is to stop."""
        state = self._trainer.state
        if self.epochs is not None or self.steps is not None:
            return Goal(
                NEVER if self.epochs is None else state.epoch + self.epochs,
                NEVER if self.steps is None else state.step + self.steps,
            )
        if self._has_finished and self._waiting_passes:
            return Goal(step=state.step)  # Only the passes are left to do.
        return self._end_of_run()

    def _end_of_run(self) -> Goal:
        """The end of the run in `spec.train`. Once past that, the next multiple of its length."""
        state, (epochs, steps) = self._trainer.state, run_length(self._trainer.model.train)
        return Goal(
            state.epoch + epochs - state.run_epochs % epochs,
            state.step + steps - state.run_steps % steps,
        )

    def _total(self) -> Goal:
        """The goal of a resumed run, whose epochs and steps count from its start."""
        state, (epochs, steps) = self._trainer.state, run_length(self._trainer.model.train)
        if self.epochs is not None or self.steps is not None:
            epochs, steps = (NEVER if each is None else each for each in (self.epochs, self.steps))
        if (begun := state.epochs_begun) > epochs or state.run_steps > steps:
            raise SpecError(
                f"the run has already reached epoch {begun:,} and step {state.run_steps:,}. "
                "On resuming, the length that is asked for is the total, so it must be no less."
            )
        return Goal(state.first_epoch + epochs, state.first_step + steps)

    def _finish_cut_off_epoch(self, goal: Goal) -> None:
        """Measures the last epoch of a run that was interrupted just after its last step."""
        state = self._trainer.state
        if self._waiting_passes and self._has_finished:
            goal = Goal(step=state.step)
        if state.stopped or not goal.reached(state):
            return
        if state.row and not self._passes_begun:
            self._loop(goal, ()).run(progress=False)
        with signals_deferred():
            self._trainer.restore_best()

    def _train(self, goal: Goal) -> None:
        history = self._history
        if reason := goal.reached(self._trainer.state):
            history.stopped_by = history.stopped_by or reason
            return
        history.stopped_by = None
        history.stopped_by = self._loop(goal, self.callbacks).run(self.progress)

    def _loop(self, goal: Goal, callbacks: Sequence[Callback]) -> Loop:
        trainer, train = self._trainer, self._trainer.model.train
        data = narrowed_for(trainer.model, self._data)
        source: Batches | Stream
        folds = None
        if self._stream is not None:
            source = Stream(trainer, self._stream)
        else:
            shuffle = train.shuffle if self.shuffle is None else self.shuffle
            batch_size = int(self.batch_size or train.batch_size)
            if cross_validated(trainer.model.graph):
                folds = CrossValidation(trainer.model, data.require())
            source = Batches(trainer, folds.data if folds else data.require(), batch_size, shuffle)
        save = self.checkpoints.save_if_due if self.checkpoints else lambda: None
        history = self._history
        return Loop(
            trainer, source, data.validation, goal, history, callbacks, self.model, save, folds
        )

    def _edit_if_finished(self) -> None:
        """Runs the passes that wait for a trained model, or warns that they still wait."""
        if self._has_finished:
            with signals_deferred():
                self._trainer.restore_best()
            self._diagnose()
            if self.before_pass and not self._passes_begun:
                self.before_pass(self.model)
            data = self._data
            if self.checkpoints:
                self.checkpoints.begin_passes()
                data = replace(data, bookmark=self.checkpoints)
            run_pending(self.model, "edit_model", data)
            return
        self._history.pending = [entry.name for entry in self._waiting_passes]
        limits = zip(run_length(self._trainer.model.train), ("epochs", "steps"), strict=True)
        length = " or ".join(f"{count} {unit}" for count, unit in limits if count != NEVER)
        names = ", ".join(map(repr, self._history.pending))
        warnings.warn(f"pass {names} is pending until training reaches {length}", stacklevel=5)

    def _diagnose(self) -> None:
        if self.diagnose and (rows := self._data.train or self._data.validation):
            model = self._trainer.model
            self._history.findings = health.diagnose(model, model.preprocessor.examples(rows))
            for finding in self._history.findings:
                warnings.warn(finding, stacklevel=1)


def _check_count(name: str, value: object, least: int) -> None:
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SpecError(f"{name} must be a whole number, {least} or more, not {value!r}.")
