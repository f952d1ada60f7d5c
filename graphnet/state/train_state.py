"""How far training has come. All of it is saved, so that a run resumes to the same bits."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from graphnet.spec import Train

NEVER = 2**62  # a count that is not reached


@dataclass(slots=True)
class Patience:
    """Counts the epochs since a loss last improved."""

    best: float | None = None
    waited: NonNegativeInt = 0

    def observe(self, loss: float, min_delta: float, *, relative: bool) -> bool:
        """Whether `loss` is the new best."""
        if self.best is None:
            improved = loss < float("inf")
        else:
            improved = loss < self.best - min_delta * (abs(self.best) if relative else 1)
        self.best, self.waited = (loss, 0) if improved else (self.best, self.waited + 1)
        return improved


@dataclass(slots=True)
class TrainState:
    # Over the model's whole life. They key the random numbers and the shuffling.
    step: NonNegativeInt = 0
    epoch: NonNegativeInt = 0
    # Where the present run, the one that `spec.train` describes, began.
    first_step: NonNegativeInt = 0
    first_epoch: NonNegativeInt = 0
    stopped: bool = False  # by a stopping rule, with no `fit` since

    epoch_rows: NonNegativeInt = 0  # the length of an epoch; 0 until a fit has found it
    row: NonNegativeInt = 0  # rows learned from in the present epoch
    loss_sum: float = 0.0  # over those rows
    stepped_rows: NonNegativeInt = 0  # rows given to `step` since the last fit

    optimizer: NonNegativeInt = 0  # which of the list
    optimizer_steps: NonNegativeInt = 0
    stall: Patience = field(default_factory=Patience)
    plateau: Patience = field(default_factory=Patience)
    plateau_scale: float = 1.0

    window_steps: NonNegativeInt = 0
    window_sum: float = 0.0
    last_window_mean: float | None = None
    settled: bool = False  # the run stops as soon as the epoch has been measured

    early: Patience = field(default_factory=Patience)
    showing_best: bool = False  # the best weights are in place, and the latest on the shelf

    @property
    def run_steps(self) -> int:
        return self.step - self.first_step

    @property
    def run_epochs(self) -> int:
        return self.epoch - self.first_epoch

    @property
    def epochs_begun(self) -> int:
        return self.run_epochs + bool(self.row)

    def has_finished(self, train: Train) -> bool:
        epochs, steps = run_length(train)
        return self.stopped or self.run_epochs >= epochs or self.run_steps >= steps

    def for_new_run(self) -> "TrainState":
        """Schedules and stopping rules begin again; random numbers do not repeat."""
        return TrainState(self.step, self.epoch, first_step=self.step, first_epoch=self.epoch)


def run_length(train: Train) -> tuple[int, int]:
    """Epochs and steps, whichever come first. Steps alone lift the default number of epochs."""
    by_steps_alone = train.steps and "epochs" not in train.given()
    return NEVER if by_steps_alone else train.epochs, train.steps or NEVER


def added_in_order(total: float, values: NDArray[np.float64]) -> float:
    """Unlike `sum`, gives the same bits however the steps were grouped into calls."""
    return float(np.concatenate([[total], values]).cumsum()[-1])
