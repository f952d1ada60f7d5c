"""Learning-rate schedules."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphnet.spec import Train
from graphnet.train.train_state import TrainState, run_length

# On single numbers these are ten times as fast as NumPy's.
_SCALAR = SimpleNamespace(minimum=min, maximum=max, cos=math.cos)


class LearningRate:
    """The learning rate, as a function of the state of a run."""

    def __init__(self, train: Train):
        self._epochs, self._steps = run_length(train)
        self._schedule = train.schedule
        self._peaks = [optimizer.plugin.lr for optimizer in train.optimizers]
        self._varies = bool(train.schedule.warmup) or train.schedule.name in ("step", "cosine")

    def at(self, state: TrainState, rows: Any, steps_ahead: Any, rows_ahead: Any) -> Any:
        """The rate for an update on `rows` rows, `steps_ahead` and `rows_ahead` after `state`.

        The three counts are integers, or arrays of them for several updates.
        """
        rate = self._peaks[state.optimizer] * state.plateau_scale
        if not self._varies:
            return rate
        xp = np if isinstance(rows, np.ndarray) else _SCALAR
        epochs = state.run_epochs
        if state.epoch_rows:  # An epoch's length is unknown until the first `fit`.
            epochs += (state.row + state.stepped_rows + rows_ahead) / state.epoch_rows
            if warmup := self._schedule.warmup:
                rate *= xp.minimum(1.0, (epochs + rows / state.epoch_rows) / warmup)
        return rate * self._decay(xp, epochs, state.run_steps + steps_ahead)

    def _decay(self, xp: Any, epochs: Any, steps: Any) -> Any:
        schedule = self._schedule
        if schedule.name == "step":
            return schedule.factor ** (epochs // schedule.every)
        if schedule.name != "cosine":
            return 1.0
        # The cosine starts over after its end, or a further fit would learn nothing.
        done = xp.maximum(epochs / self._epochs, steps / self._steps) % 1
        return schedule.floor + (1 - schedule.floor) * (1 + xp.cos(math.pi * done)) / 2
