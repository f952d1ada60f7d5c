"""Learning-rate schedules."""

import math

from graphnet.spec import Train
from graphnet.state.train_state import TrainState, run_length


class LearningRate:
    """The learning rate, as a function of a model's counters."""

    def __init__(self, train: Train):
        self._epochs, self._steps = run_length(train)
        self._schedule = train.schedule
        self._peaks = [optimizer.plugin.lr for optimizer in train.optimizers]
        self.varies = bool(train.schedule.warmup) or train.schedule.name in ("step", "cosine")

    def at(
        self, counters: TrainState, rows: int, steps_ahead: int = 0, rows_ahead: int = 0
    ) -> float:
        """The rate of a step on `rows` rows: the next one, or one that far ahead."""
        rate = self._peaks[counters.optimizer] * counters.plateau_scale
        if not self.varies:
            return rate
        epochs: float = counters.run_epochs
        if counters.epoch_rows:  # Until a fit has found it, nothing is known within an epoch.
            epochs += (counters.row + counters.stepped_rows + rows_ahead) / counters.epoch_rows
            if warmup := self._schedule.warmup:
                rate *= min(1.0, (epochs + rows / counters.epoch_rows) / warmup)
        return rate * self._decay(epochs, counters.run_steps + steps_ahead)

    def end_epoch(self, counters: TrainState, loss: float) -> None:
        """Lowers the rate when `loss` has reached a plateau."""
        schedule = self._schedule
        if schedule.name != "plateau":
            return
        counters.plateau.observe(loss, schedule.min_delta, relative=True)
        if counters.plateau.waited >= schedule.patience:
            counters.plateau.waited = 0
            counters.plateau_scale *= schedule.factor

    def _decay(self, epochs: float, steps: int) -> float:
        schedule = self._schedule
        if schedule.name == "step":
            return float(schedule.factor ** (epochs // schedule.every))
        if schedule.name != "cosine":
            return 1.0
        # Past its end the cosine starts over. Left at its floor, a further fit would learn nothing.
        done = max(epochs / self._epochs, steps / self._steps) % 1
        return schedule.floor + (1 - schedule.floor) * (1 + math.cos(math.pi * done)) / 2
