"""The training loop: steps, epochs, validation and the rules that watch them."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from graphnet.data import Dataset
from graphnet.state.inference import evaluate
from graphnet.state.model_state import ModelState
from graphnet.state.train_state import NEVER, TrainState, added_in_order
from graphnet.train import stopping
from graphnet.train.batches import Batches, StepResults
from graphnet.train.history import History, Reason
from graphnet.train.interrupts import Shield
from graphnet.train.progress import progress_bar
from graphnet.train.stream import Stream


class Goal(NamedTuple):
    """The counts at which to stop, whichever comes first."""

    epoch: int = NEVER
    step: int = NEVER

    def reached(self, counters: TrainState) -> Reason | None:
        if counters.epoch >= self.epoch:
            return "epochs"
        return "steps" if counters.step >= self.step else None


class Loop:
    """Trains until a goal is reached, a rule fires or `after_epoch` says to stop."""

    def __init__(
        self,
        core: ModelState,
        source: Batches | Stream,
        validation: Dataset | None,
        goal: Goal,
        history: History,
        after_steps: Callable[[], None] = lambda: None,
        after_epoch: Callable[[], bool] = lambda: False,
    ):
        self._core, self._counters = core, core.counters
        self._source, self._validation = source, validation
        self._goal, self._history = goal, history
        self._after_steps, self._after_epoch = after_steps, after_epoch
        self._start = self._epochs_done(), core.counters.step
        self._shield = Shield(core.backend.ranks)

    def run(self, progress: bool) -> Reason:
        core, counters = self._core, self._counters
        title = core.spec.name or "training"
        bar = progress_bar(title, self._status) if progress else nullcontext(lambda: None)
        with self._shield.installed(), bar as draw:
            with self._shield:
                stopping.resume_from_latest(core, self._validation)
                counters.stopped, counters.stepped_rows = False, 0
            reason = None
            while reason is None:
                reason = self._train_epoch(draw) or self._goal.reached(counters)
            with self._shield:
                stopping.restore_best(core)
        return reason

    def _train_epoch(self, draw: Callable[[], None]) -> Reason | None:
        """Trains to the end of the epoch, or as much of it as the goal and the rules allow."""
        self._source.open_epoch()
        self._make_steps(draw)
        entry, is_over, history = self._measure(), self._source.is_exhausted, self._history
        with self._shield:
            history.record(entry)
            past_best = is_over and self._close_epoch(entry)
            if self._counters.settled or past_best:
                history.stopped_by = "settle" if self._counters.settled else "early_stopping"
                stopping.stop(self._core)
        called_off = is_over and self._after_epoch()
        return history.stopped_by or ("callback" if called_off else None)

    def _make_steps(self, draw: Callable[[], None]) -> None:
        counters, source = self._counters, self._source
        while not counters.settled and counters.step < self._goal.step and source.has_more():
            most_steps = self._goal.step - counters.step
            with self._shield:
                made = source.train(min(most_steps, stopping.steps_left_in_window(self._core)))
                self._count(made)
            if made.explain_refusal:
                raise made.explain_refusal()
            self._after_steps()
            draw()

    def _count(self, made: StepResults) -> None:
        counters = self._counters
        counters.loss_sum = added_in_order(counters.loss_sum, made.losses * made.rows)
        counters.row += int(made.rows.sum())
        counters.settled = stopping.has_settled(self._core, made.losses)

    def _measure(self) -> dict[str, float]:
        scores = {} if self._validation is None else evaluate(self._core, self._validation)
        loss = self._counters.loss_sum / self._counters.row
        return {"loss": loss} | {f"val_{name}": score for name, score in scores.items()}

    def _close_epoch(self, entry: dict[str, float]) -> bool:
        """Says whether to stop early."""
        core, counters = self._core, self._counters
        counters.epoch += 1
        counters.epoch_rows, counters.row, counters.loss_sum = counters.row, 0, 0.0
        watched = entry.get("val_loss", entry["loss"])
        core.rates.end_epoch(counters, watched)
        stopping.hand_over_if_stalled(core, entry["loss"])
        return stopping.is_past_its_best(core, watched)

    def _epochs_done(self) -> float:
        """An epoch counts as whole only once it is closed."""
        row, rows = self._counters.row, self._counters.epoch_rows
        return self._counters.epoch + (min(row, rows - 1) / rows if rows else 0)

    def _status(self) -> tuple[float, str]:
        counters, (first_epoch, first_step) = self._counters, self._start
        done = max(
            (self._epochs_done() - first_epoch) / (self._goal.epoch - first_epoch),
            (counters.step - first_step) / (self._goal.step - first_step),
        )
        figures = {name: values[-1] for name, values in self._history.series.items() if values}
        if counters.row:
            figures["loss"] = counters.loss_sum / counters.row
        shown = "  ".join(f"{name} {value:.4g}" for name, value in figures.items())
        return done, f"epoch {counters.epochs_begun}  {shown}"
