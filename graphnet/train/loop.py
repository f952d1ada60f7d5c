"""The training loop. It takes a `Trainer` through epochs, validates, and calls the callbacks."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from graphnet.data import Dataset
from graphnet.interrupts import SignalDeferral
from graphnet.spec.train import CV_LOSS
from graphnet.train.batches import Batches
from graphnet.train.callbacks import Callback
from graphnet.train.cross_validation import CrossValidation
from graphnet.train.evaluation import baseline, evaluate, main_metrics
from graphnet.train.history import History, Reason
from graphnet.train.progress import progress_bar
from graphnet.train.stream import Stream
from graphnet.train.train_state import NEVER, TrainState
from graphnet.train.trainer import Trainer, held_out_loss


class Goal(NamedTuple):
    """The epoch and the step at which to stop, whichever comes first."""

    epoch: int = NEVER
    step: int = NEVER

    def reached(self, state: TrainState) -> Reason | None:
        if state.epoch >= self.epoch:
            return "epochs"
        return "steps" if state.step >= self.step else None


class Loop:
    """Trains until the goal is reached, a stopping rule fires or a callback says to stop.

    `public_model` is what callbacks get as their model. `after_call` is called after each native
    call.
    """

    def __init__(
        self,
        trainer: Trainer,
        source: Batches | Stream,
        validation: Dataset | None,
        goal: Goal,
        history: History,
        callbacks: Sequence[Callback] = (),
        public_model: object = None,
        after_call: Callable[[], None] = lambda: None,
        cross_validation: CrossValidation | None = None,
    ):
        self._trainer, self._state = trainer, trainer.state
        self._source, self._validation = source, validation
        self._cross_validation = cross_validation
        self._goal, self._history = goal, history
        self._callbacks, self._public_model, self._after_call = callbacks, public_model, after_call
        self._periodic = [(each.every_steps, each) for each in callbacks if each.every_steps]
        self._start = self._epochs_done(), trainer.state.step
        ranks = trainer.model.backend.ranks
        agree = partial(ranks.largest, "train") if ranks.size > 1 else None
        self._signals_deferred = SignalDeferral(agree)

    def run(self, progress: bool) -> Reason:
        """Trains, with a bar if `progress` is set, and returns why it stopped."""
        trainer, title = self._trainer, self._trainer.model.spec.name or "training"
        bar = progress_bar(title, self._status) if progress else nullcontext(lambda: None)
        if self._validation is not None:
            found = baseline(trainer.model, self._validation)
            self._history.baseline = {f"val_{name}": value for name, value in found.items()}
        with self._signals_deferred.installed(), bar as draw:
            with self._signals_deferred:
                trainer.start_fit(lambda: held_out_loss(self._validate()))
            reason = None
            while reason is None:
                reason = self._train_epoch(draw) or self._goal.reached(self._state)
            with self._signals_deferred:
                trainer.restore_best()
        return reason

    def _train_epoch(self, draw: Callable[[], None]) -> Reason | None:
        """Trains to the end of the epoch, or as much of it as the goal and the rules allow."""
        state, history = self._state, self._history
        self._source.open_epoch()
        told_to_stop = self._make_steps(draw)
        scores, is_whole = self._measure(), self._source.is_exhausted
        with self._signals_deferred:
            history.record(scores)
            past_best = is_whole and self._trainer.close_epoch(scores)
            if not is_whole and state.has_finished(self._trainer.model.train):
                self._trainer.keep_if_best(scores)
            if state.settled or past_best:
                history.stopped_by = "settle" if state.settled else "early_stopping"
                self._trainer.stop()
        if is_whole:
            told_to_stop |= self._says_stop([each.on_epoch for each in self._callbacks])
        return history.stopped_by or ("callback" if told_to_stop else None)

    def _make_steps(self, draw: Callable[[], None]) -> bool:
        """Makes native calls until the epoch or the run ends. True if a callback says to stop."""
        state, source = self._state, self._source
        while not state.settled and state.step < self._goal.step and source.has_more():
            source.compile()  # Signals are not deferred yet, so Ctrl-C need not wait for this.
            before, most_steps = state.step, self._goal.step - state.step
            for every, _ in self._periodic:
                most_steps = min(most_steps, every - state.run_steps % every)
            with self._signals_deferred:
                failure = source.train(most_steps)
            if failure:
                raise failure()
            self._after_call()
            draw()
            if self._periodic and state.step > before and self._call_periodic():
                return True
        return False

    def _call_periodic(self) -> bool:
        due = [each.on_steps for every, each in self._periodic if not self._state.run_steps % every]
        return bool(due) and self._says_stop(due)

    def _says_stop(self, hooks: Sequence[Callable[[object, History], object]]) -> bool:
        answers = [hook(self._public_model, self._history) for hook in hooks]
        stops = any(isinstance(answer, bool | np.bool_) and answer for answer in answers)
        return bool(self._trainer.model.backend.ranks.largest("call the callbacks", stops))

    def _measure(self) -> dict[str, float]:
        """The epoch's entry in the history."""
        with self._trainer.showing_averages():
            return {"loss": self._state.loss_sum / self._state.row} | self._validate()

    def _validate(self) -> dict[str, float]:
        folds = self._cross_validation
        scores = {CV_LOSS: folds.calibrate()} if folds else {}
        if self._validation is None:
            return scores
        metrics = evaluate(self._trainer.model, self._validation)
        self._history.undefined = {f"val_{name}": why for name, why in metrics.undefined.items()}
        return scores | {f"val_{name}": value for name, value in metrics.items()}

    def _epochs_done(self) -> float:
        """The epochs so far, with a fraction. An epoch counts as whole only once it is closed."""
        row, rows = self._state.row, self._state.epoch_rows
        return self._state.epoch + (min(row, rows - 1) / rows if rows else 0)

    def _status(self) -> tuple[float, str]:
        """The share of the run that is done, and the text for the progress bar."""
        state, model, (first_epoch, first_step) = self._state, self._trainer.model, self._start
        done = max(
            (self._epochs_done() - first_epoch) / (self._goal.epoch - first_epoch),
            (state.step - first_step) / (self._goal.step - first_step),
        )
        names = ["loss", *(f"val_{name}" for name in main_metrics(model))]
        names += [rule.series] if (rule := model.train.early_stopping) else []
        series = self._history.series
        scores = {name: series[name][-1] for name in names if series.get(name)}
        if state.epoch_loss is not None:
            scores = {"loss": 0.0} | scores | {"loss": state.epoch_loss}
        shown = "  ".join(f"{name} {value:.4g}" for name, value in scores.items())
        return done, f"epoch {state.epochs_begun}  {shown}"
