"""Trains on a data set in memory, many steps to a native call."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.errors import DivergedError
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime import RUNTIME_PARAMS
from graphnet.state.model_state import ModelState
from graphnet.state.programs import Compiled
from graphnet.train.divergence import diverged
from graphnet.train.steps import next_frame, too_few_rows

CALL_SECONDS = 0.1  # between returns to Python, for the progress bar and Ctrl-C


class StepResults(NamedTuple):
    """Some steps of an epoch."""

    losses: NDArray[np.float64]
    rows: NDArray[np.int64]
    explain_refusal: Callable[[], DivergedError] | None = None  # if the guard refused the next


class Batches:
    def __init__(self, core: ModelState, data: Dataset, batch_size: int, shuffle: bool):
        if (smallest := min(batch_size, data.rows)) < core.min_rows:
            raise too_few_rows(core, smallest)
        self._core, self._data, self._shuffle = core, data, shuffle
        self._batch_size = smallest
        self._largest_batch = min(smallest + core.min_rows - 1, data.rows)
        self._staged: Mapping[str, NDArray[Any]] | None = None
        self._order = np.arange(data.rows)

    def open_epoch(self) -> None:
        counters, rows = self._core.counters, self._data.rows
        if counters.epoch_rows != rows:  # An epoch that was begun on other data starts over.
            counters.epoch_rows, counters.row, counters.loss_sum = rows, 0, 0.0
        if self._shuffle:
            rng = np.random.default_rng([self._core.train.seed, counters.epoch])
            self._order = rng.permutation(rows)

    def has_more(self) -> bool:
        return not self.is_exhausted

    @property
    def is_exhausted(self) -> bool:
        return self._core.counters.row >= self._data.rows

    def train(self, most_steps: int) -> StepResults:
        core = self._core
        compiled = core.programs.with_loss("training", self._data)
        sizes = self._next_sizes(min(most_steps, compiled.steps_a_call.get(self._batch_size, 1)))
        frames, order = self._frames(sizes), self._order[core.counters.row :]
        # One capacity for the whole fit, so that no result depends on how steps are grouped.
        executable = compiled.executable(self._largest_batch)
        if self._staged is None:
            self._staged = executable.stage(self._data.feeds())
        started = time.perf_counter()
        losses = executable.run_batches(self._staged, order, frames)
        made = len(losses)
        # A plugin's Python may raise, and the steps before it in the call would go uncounted.
        if not compiled.schedule.calls_host:
            self._pace(compiled, made, time.perf_counter() - started)
        core.counters.step += made
        core.counters.optimizer_steps += made
        if made == len(frames):
            return StepResults(losses, sizes)
        refused = self._data.take(order[sizes[:made].sum() :][: sizes[made]])
        frame = RuntimeParams._make(frames[made].item())
        return StepResults(losses, sizes[:made], partial(diverged, compiled, refused, frame))

    def _next_sizes(self, most_steps: int) -> NDArray[np.int64]:
        """Rows left over that are too few for the graph join the batch before them."""
        left = self._data.rows - self._core.counters.row
        full, rest = divmod(left, self._batch_size)
        steps = max(1, full + (rest >= self._core.min_rows))
        sizes = np.full(min(steps, most_steps), self._batch_size)
        if steps <= most_steps:
            sizes[-1] = left - (steps - 1) * self._batch_size
        return sizes

    def _frames(self, sizes: NDArray[np.int64]) -> NDArray[np.void]:
        core, ahead = self._core, np.arange(len(sizes))
        frames = np.empty(len(sizes), RUNTIME_PARAMS)
        for name, value in next_frame(core, int(sizes[0]))._asdict().items():
            frames[name] = value + ahead if name in ("step", "optimizer_step") else value
        frames["rows"] = frames["global_rows"] = sizes
        if core.rates.varies:
            frames["lr"] = [
                core.rates.at(core.counters, rows, steps, steps * self._batch_size)
                for steps, rows in enumerate(sizes.tolist())
            ]
        return frames

    def _pace(self, compiled: Compiled, steps: int, seconds: float) -> None:
        seconds = self._core.backend.ranks.largest("train", seconds)  # All must group steps alike.
        fitting = int(CALL_SECONDS * steps / max(seconds, 1e-6))
        compiled.steps_a_call[self._batch_size] = max(1, fitting)
