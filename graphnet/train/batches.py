"""Cuts a data set in memory into shuffled batches, many of which run in one native call."""

import time

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.runtime import Executable
from graphnet.runtime.executable import Inputs
from graphnet.train.step_programs import require_batch_rows
from graphnet.train.trainer import GuardFailure, Trainer

CALL_SECONDS = 0.1  # of one native call, so that the progress bar and Ctrl-C get their turn
_SHORTER_FOR_READERS = 20  # Calls are this many times shorter while other threads wait to predict.


class Batches:
    """A data set as a source of batches for `Loop`."""

    def __init__(self, trainer: Trainer, data: Dataset, batch_size: int, shuffle: bool):
        self._trainer, self._data, self._shuffle = trainer, data, shuffle
        self._batch_size = min(batch_size, data.rows)
        require_batch_rows(trainer.model, self._batch_size)
        self._executable: Executable | None = None
        self._staged: Inputs = {}
        self._order = np.arange(data.rows)

    def open_epoch(self) -> None:
        """Shuffles by the seed and the epoch's number, so a resumed run gets the same order."""
        trainer = self._trainer
        trainer.open_epoch(self._data.rows)
        if self._shuffle:
            rng = np.random.default_rng([trainer.model.train.seed, trainer.state.epoch])
            self._order = rng.permutation(self._data.rows)

    def has_more(self) -> bool:
        return not self.is_exhausted

    @property
    def is_exhausted(self) -> bool:
        return self._trainer.state.row >= self._data.rows

    def compile(self) -> None:
        """Compiles what the next batches need."""
        # The capacity is that of the epoch's largest batch, so that no result depends on how steps
        # are grouped into calls. The epoch may have begun with another batch size.
        rest = (self._data.rows - self._trainer.state.row) % self._batch_size
        largest_batch = self._batch_size + (rest if rest < self._trainer.model.min_rows else 0)
        executable = self._trainer.executable(self._data, largest_batch, fixed_sizes=True)
        if executable is not self._executable:  # It changes with the optimizer or the masks.
            self._staged = self._staged or executable.stage(self._data.feeds())
            executable.compile(self._staged)
            self._executable = executable

    def train(self, most_steps: int) -> GuardFailure | None:
        """Trains on as many batches as fill a native call, up to `most_steps` updates."""
        trainer, executable = self._trainer, self._executable
        assert executable is not None
        per_call = trainer.programs.batches_per_call.get(self._batch_size, 1)
        sizes = self._next_sizes(min(trainer.most_batches(most_steps), per_call))
        order, started = self._order[trainer.state.row :], time.perf_counter()
        failure = trainer.train_batches(
            executable, self._data, self._staged, order, sizes, self._batch_size
        )
        # With an ArrayOp, calls stay at one step: if it raised, earlier steps would go uncounted.
        if not (failure or executable.schedule.calls_host):
            self._pace(len(sizes), time.perf_counter() - started)
        return failure

    def _next_sizes(self, most_batches: int) -> NDArray[np.int64]:
        """The rows of the next batches. A last batch that is too small joins the one before it."""
        left = self._data.rows - self._trainer.state.row
        full, rest = divmod(left, self._batch_size)
        batches = max(1, full + (rest >= self._trainer.model.min_rows))
        sizes = np.full(min(batches, most_batches), self._batch_size)
        if batches <= most_batches:
            sizes[-1] = left - (batches - 1) * self._batch_size
        return sizes

    def _pace(self, batches: int, seconds: float) -> None:
        """From the time of the last call, sets how many batches fill `CALL_SECONDS`."""
        model = self._trainer.model
        if model.parameters.lock.has_readers:
            seconds *= _SHORTER_FOR_READERS
        seconds = model.backend.ranks.largest("train", seconds)  # All ranks must agree.
        per_call = int(CALL_SECONDS * batches / max(seconds, 1e-6))
        self._trainer.programs.batches_per_call[self._batch_size] = max(1, per_call)
