"""`Trainer`: the only code that advances a run."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from math import nan
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.errors import DivergedError
from graphnet.graph import Graph
from graphnet.ir import Array
from graphnet.ir.runtime_params import RUNTIME_PARAMS, RuntimeParams
from graphnet.runtime import Backend, Executable
from graphnet.runtime.executable import Inputs
from graphnet.spec.train import CV_LOSS
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.train.class_weights import lacks_class_weights, no_class_weights
from graphnet.train.divergence import diverged
from graphnet.train.learning_rate import LearningRate
from graphnet.train.metrics import as_loss
from graphnet.train.step_programs import StepPrograms, require_batch_rows
from graphnet.train.train_state import NEVER, Patience, TrainState
from graphnet.transforms import lower_training
from graphnet.transforms.update import ACCUMULATED, LAG

Losses: TypeAlias = list[float] | NDArray[np.float64]
# Builds the error for a step whose guard failed. That takes a slow replay, so the caller decides
# when: after it has stopped deferring signals.
GuardFailure: TypeAlias = Callable[[], DivergedError]


class Trainer:
    """Updates a model, and holds all that a run adds to it.

    That is the `TrainState`, the optimizer's state and early stopping's second set of weights. One
    thread at a time may use a trainer.
    """

    def __init__(
        self,
        model: ModelState,
        state: TrainState | None = None,
        optimizer_state: Values | None = None,
        best_weights: Values | None = None,
    ):
        self.model = model
        self.state = state or TrainState()
        # While `state.showing_best`, these are the latest weights.
        self.best_weights = best_weights or {}
        self._train, self._accumulate = model.train, model.train.accumulate
        self._learning_rate = LearningRate(model.train)
        self._lacks_class_weights = lacks_class_weights(model.graph)
        self._start_optimizer(optimizer_state or {})

    # Steps

    def executable(self, data: Dataset, rows: int, fixed_sizes: bool = False) -> Executable:
        """The training step, for batches of up to `rows` rows of `data`."""
        require_batch_rows(self.model, rows)
        return self.programs.get(lower_training, data).executable(data, rows, fixed_sizes)

    def step(self, batch: Dataset) -> float:
        """Trains on a batch outside any epoch. Returns the loss before the update."""
        loss = self._run_batch(self.executable(batch, batch.rows), batch)
        self.state.stepped_rows += batch.rows
        return loss

    def repeat_step(self, executable: Executable, feeds: Inputs, rows: int) -> float | None:
        """As `step`, with an executable that `step` has used. Returns None if the guard fails."""
        loss = self._try_batch(executable, feeds, rows)
        if loss is not None:
            self.state.stepped_rows += rows
        return loss

    def train_batch(self, executable: Executable, batch: Dataset) -> None:
        """Trains on the next batch of the epoch."""
        loss, rows = self._run_batch(executable, batch), batch.rows
        self._add_to_epoch([loss], [loss * rows], rows)

    def train_batches(
        self,
        executable: Executable,
        data: Dataset,
        staged: Inputs,
        order: NDArray[np.int64],
        sizes: NDArray[np.int64],
        batch_size: int,
    ) -> GuardFailure | None:
        """Trains on the next batches of the epoch, in one native call.

        `order` lists the rows of `data` that the epoch has left, and `sizes` cuts it into batches.
        `staged` is the data as `executable.stage` gave it. If a batch fails the guard, those before
        it still count, and the result explains the failure.
        """
        ends_epoch = self._accumulate > 1 and np.cumsum(sizes) == len(order)
        fields = self.next_params(sizes, np.arange(len(sizes)), batch_size, ends_epoch)
        params = np.empty(len(sizes), RUNTIME_PARAMS)
        for name, values in fields._asdict().items():
            params[name] = values
        losses = self.model.parameters.lock.write(executable.run_batches, staged, order, params)
        if completed := len(losses):
            last = RuntimeParams._make(params[completed - 1].item())
            self._count_until(last, data.row_weights is not None)
            self._add_to_epoch(losses, losses * sizes[:completed], int(sizes[:completed].sum()))
        if completed == len(sizes):
            return None
        failed = data.take(order[sizes[:completed].sum() :][: sizes[completed]])
        its_params = RuntimeParams._make(params[completed].item())
        return partial(self._explain_failure, executable, failed, its_params)

    def next_params(
        self, rows: Any, ahead: Any = 0, batch_size: int = 0, ends_epoch: Any = False
    ) -> RuntimeParams:
        """The run-time values for the next batch, or for the one `ahead` batches after it.

        The batches between have `batch_size` rows. Given arrays in place of numbers, it returns
        arrays.

        With `train.accumulate`, a group of batches makes one update. All but the last of the group
        get the `optimizer_step` 0, and only add to the sums.
        """
        state, group, size = self.state, self._accumulate, batch_size or rows
        steps, earlier = divmod(state.accumulated + ahead, group) if group > 1 else (ahead, 0)
        updates = (earlier == group - 1) | ends_epoch
        lr = self._learning_rate.at(state, earlier * size + rows, steps, (ahead - earlier) * size)
        batch_number = (state.step + steps) * group + earlier
        optimizer_step = (state.optimizer_steps + steps + 1) * updates
        return RuntimeParams(rows, rows, 0, self._train.seed, batch_number, optimizer_step, lr)

    def most_batches(self, steps: int) -> int:
        """The most batches that fit in `steps` updates, and in the current window of `settle`."""
        state, group, settle = self.state, self._accumulate, self._train.settle
        in_window = max(settle.window * group - state.window_steps, 1) if settle else NEVER
        return min(steps * group - state.accumulated, in_window)

    # Epochs and stopping rules

    def start_fit(self, validation_loss: Callable[[], float | None]) -> None:
        """Undoes `restore_best`, so that a run in two parts equals a run in one."""
        state = self.state
        if state.showing_best:
            # A different loss means other weights or other data, and so no longer the same run.
            best_loss = state.early.best if state.best_loss is None else state.best_loss
            if validation_loss() == best_loss:
                self._swap_best()
            else:
                self._forget_best()
        state.stopped, state.stepped_rows = False, 0

    def open_epoch(self, rows: int) -> None:
        """Begins or resumes an epoch. One that was begun on data of another length starts over."""
        # A stream does not say how long it is, so it may have taken `row` past the last length.
        if self.state.epoch_rows != rows or self.state.row > rows:
            self.state.epoch_rows, self.state.row, self.state.loss_sum = rows, 0, 0.0

    def close_epoch(self, scores: Mapping[str, float]) -> bool:
        """Ends the epoch, and applies the rules to its scores. Returns whether to stop early."""
        state = self.state
        state.epoch += 1
        state.epoch_rows, state.row, state.loss_sum = state.row, 0, 0.0
        past_best, held_out = self.keep_if_best(scores), held_out_loss(scores)
        self._cut_rate_on_plateau(scores["loss"] if held_out is None else held_out)
        self._change_optimizer_on_stall(scores["loss"])
        return past_best

    @contextmanager
    def showing_averages(self) -> Iterator[None]:
        """Meanwhile, the model has the weights that early stopping judges."""
        parameters = self.model.parameters
        if not (averages := self._averages()):
            yield
            return
        latest = parameters.read({name: parameters.weights[name] for name in averages})
        try:
            parameters.set_weights(averages)
            yield
        finally:
            parameters.set_weights(latest)

    def stop(self) -> None:
        """Ends the run because a rule has fired, and restores the best weights for good."""
        self.state.stopped, self.state.settled = True, False
        self.restore_best()
        self._forget_best()

    def restore_best(self) -> None:
        """Puts the best weights in place. The latest are kept, in case the run goes on."""
        if self.best_weights and not self.state.showing_best:
            self._swap_best()

    def scale_rate(self, factor: float) -> None:
        """From the next step on, the rate is the schedule's times `factor`."""
        self.state.plateau_scale = factor

    def forget_row_weights(self) -> None:
        """Allows passes to run without row weights, though training had them."""
        self.state.row_weighted = False

    # New trainers

    def copy(self, graph: Graph | None = None, state: TrainState | None = None) -> "Trainer":
        """An independent trainer, at `state` and for `graph`, which must have the same arrays.

        The optimizer's state carries over if it still applies.
        """
        model, state = self.model.rebuild(graph or self.model.graph), deepcopy(state or self.state)
        model.report = self.model.report
        optimizer = model.train.optimizers[state.optimizer].plugin
        same_optimizer = type(optimizer) is type(self.programs.optimizer)
        state.optimizer_steps = self.state.optimizer_steps if same_optimizer else 0
        if not same_optimizer or model.train.accumulate != self._accumulate:
            state.accumulated = 0
        optimizer_state = {
            name: values
            for name, values in self.read_optimizer_state().items()
            if same_optimizer and (state.accumulated or not name.endswith(ACCUMULATED))
        }
        best_weights = None if state.early.best is None else dict(self.best_weights)
        return Trainer(model, state, optimizer_state, best_weights)

    def with_train(self, changes: Mapping[str, object]) -> "Trainer":
        """A copy at the start of a new run, with keys of `spec.train` replaced."""
        if "epochs" in changes or "steps" in changes:  # A new length replaces both of the old ones.
            changes = {"epochs": None, "steps": None, **changes}
        state = self.state.for_new_run()
        if "optimizer" not in changes:
            state.optimizer = self.state.optimizer
        spec = self.model.spec.replace(train=self._train.replace(**changes))
        graph = Graph(spec)
        if "freeze" in changes:
            graph.check_freeze()
        return self.copy(graph, state)

    def rebuild(
        self, graph: Graph, backend: Backend | None = None, to_be_set: Collection[str] = ()
    ) -> "Trainer":
        """A trainer for another graph, at the start of a new run and with a fresh optimizer."""
        return Trainer(self.model.rebuild(graph, backend, to_be_set), self.state.for_new_run())

    def read_optimizer_state(self) -> Values:
        return self.model.parameters.read(self.programs.optimizer_state)

    def _start_optimizer(self, saved_state: Values) -> None:
        optimizer = self._train.optimizers[self.state.optimizer].plugin
        self.programs = StepPrograms(self.model, optimizer, saved_state)

    def _run_batch(self, executable: Executable, batch: Dataset) -> float:
        if self._lacks_class_weights:
            raise no_class_weights()
        loss = self._try_batch(executable, batch.feeds(), batch.rows)
        if loss is None:
            raise self._explain_failure(executable, batch, self.next_params(batch.rows))
        return loss

    def _try_batch(self, executable: Executable, feeds: Inputs, rows: int) -> float | None:
        """Makes one step, and returns its loss, or None if the guard failed."""
        params = self.next_params(rows)
        if not self.model.parameters.lock.write(executable.run, feeds, params):
            return None
        self._count_until(params, "row_weights" in feeds)
        return float(executable.result("loss"))

    def _explain_failure(
        self, executable: Executable, batch: Dataset, params: RuntimeParams
    ) -> DivergedError:
        executable.raise_fault()  # If an index was out of range, that is the error.
        return diverged(self.programs.get(lower_training, batch), batch, params, self.state.step)

    def _count_until(self, last: RuntimeParams, row_weighted: bool) -> None:
        """Moves the counters past the batch that ran with `last`."""
        state, (step, earlier) = self.state, divmod(last.step, self._accumulate)
        step, state.accumulated = (step + 1, 0) if last.optimizer_step else (step, earlier + 1)
        state.optimizer_steps += step - state.step
        state.step, state.row_weighted = step, row_weighted

    def _add_to_epoch(self, losses: Losses, times_rows: Losses, rows: int) -> None:
        state, settle = self.state, self._train.settle
        state.loss_sum = _added_in_order(state.loss_sum, times_rows)
        state.row += rows
        if settle is None:
            return
        state.window_sum = _added_in_order(state.window_sum, losses)
        state.window_steps += len(losses)
        if state.window_steps >= settle.window * self._accumulate:
            mean, before = state.window_sum / state.window_steps, state.last_window_mean
            state.window_steps, state.window_sum, state.last_window_mean = 0, 0.0, mean
            state.settled = before is not None and abs(mean - before) <= settle.tolerance

    def _cut_rate_on_plateau(self, loss: float) -> None:
        state, schedule = self.state, self._train.schedule
        if schedule.name == "plateau":
            state.plateau.observe(loss, schedule.min_delta, relative=True)
            if state.plateau.waited >= schedule.patience:
                state.plateau.waited = 0
                state.plateau_scale *= schedule.factor

    def _change_optimizer_on_stall(self, loss: float) -> None:
        """The next optimizer of the list starts with fresh state, at its own rate."""
        state, stall = self.state, self._train.stall
        if state.optimizer + 1 == len(self._train.optimizers):
            return
        state.stall.observe(loss, stall.min_delta, relative=True)
        if state.stall.waited >= stall.patience:
            state.optimizer, state.optimizer_steps, state.accumulated = state.optimizer + 1, 0, 0
            state.stall, state.plateau, state.plateau_scale = Patience(), Patience(), 1.0
            self._start_optimizer({})

    def keep_if_best(self, scores: Mapping[str, float]) -> bool:
        """Copies the weights if they are the best so far. Returns whether to stop early."""
        state, rule = self.state, self._train.early_stopping
        if rule is None or not (rule.needs_validation or CV_LOSS in scores):
            return False
        watched = as_loss(rule.series, scores.get(rule.series, nan))
        if state.early.observe(watched, rule.min_delta, relative=False):
            self.best_weights = self.model.parameters.read_weights() | self._averages()
            state.best_loss = held_out_loss(scores)
        return state.early.waited >= rule.patience

    def _lags(self) -> dict[str, Array]:
        """By weight, what `early_stopping.average` keeps in the optimizer's state."""
        rule, state = self._train.early_stopping, self.programs.optimizer_state
        slots = {name: f"optimizer/{name}.{LAG}" for name in self.model.parameters.weights}
        is_kept = rule is not None and rule.average
        return {name: state[slot] for name, slot in slots.items() if is_kept and slot in state}

    def _averages(self) -> Values:
        parameters = self.model.parameters
        return parameters.read({x: parameters.weights[x] + lag for x, lag in self._lags().items()})

    def _swap_best(self) -> None:
        kept, self.best_weights = self.best_weights, self.model.parameters.read_weights()
        self.model.parameters.set_weights(kept)
        self.state.showing_best = not self.state.showing_best

    def _forget_best(self) -> None:
        state, self.best_weights = self.state, {}
        state.early, state.best_loss, state.showing_best = Patience(), None, False
        for lag in self._lags().values():  # It trailed other weights than those now in place.
            lag[...] = 0


def held_out_loss(scores: Mapping[str, float]) -> float | None:
    """An epoch's loss on validation data, or else on an ensemble's folds, if it has either."""
    return scores.get("val_loss", scores.get(CV_LOSS))


def _added_in_order(total: float, values: Losses) -> float:
    """Adds left to right, so the bits do not depend on how steps were grouped into calls."""
    if len(values) == 1:
        return total + float(values[0])
    return float(np.concatenate([[total], values]).cumsum()[-1])
