"""How far training has come. All of it is saved, so that a resumed run gives the same bits."""

from copy import deepcopy
from dataclasses import dataclass, field, replace

from pydantic import NonNegativeInt

from graphnet.spec import Train

NEVER = 2**62  # a count that is not reached


@dataclass(slots=True)
class Patience:
    """Counts the epochs since a loss last improved."""

    best: float | None = None
    waited: NonNegativeInt = 0

    def observe(self, loss: float, min_delta: float, *, relative: bool) -> bool:
        """Counts one epoch, and returns whether `loss` is the new best."""
        if self.best is None:
            improved = loss < float("inf")
        else:
            improved = loss < self.best - min_delta * (abs(self.best) if relative else 1)
        self.best, self.waited = (loss, 0) if improved else (self.best, self.waited + 1)
        return improved


@dataclass(slots=True)
class TrainState:
    """The counters of training, of which `model.train_state` is a copy.

    `step` and `epoch` count the updates and the whole epochs of the model's life. A run is the
    training that `spec.train` describes, and a pass may start a new one. The other fields hold what
    the learning-rate schedule and the stopping rules have seen.
    """

    # These two also key the random numbers and the shuffling.
    step: NonNegativeInt = 0
    epoch: NonNegativeInt = 0
    # The step and the epoch at which the current run began.
    first_step: NonNegativeInt = 0
    first_epoch: NonNegativeInt = 0
    stopped: bool = False  # whether a stopping rule has fired, with no `fit` since
    row_weighted: bool = False  # whether the last batch had row weights

    epoch_rows: NonNegativeInt = 0  # the length of an epoch; 0 until a fit has found it
    row: NonNegativeInt = 0  # the rows of the current epoch that have been trained on
    loss_sum: float = 0.0  # over those rows
    stepped_rows: NonNegativeInt = 0  # rows given to `step` since the last fit
    accumulated: NonNegativeInt = 0  # batches whose gradients wait for the next update

    optimizer: NonNegativeInt = 0  # the index of the current one in the spec's list of optimizers
    optimizer_steps: NonNegativeInt = 0
    stall: Patience = field(default_factory=Patience)
    plateau: Patience = field(default_factory=Patience)
    plateau_scale: float = 1.0

    # The rule `settle` compares the mean losses of windows of batches.
    window_steps: NonNegativeInt = 0
    window_sum: float = 0.0
    last_window_mean: float | None = None
    settled: bool = False  # If so, the run stops as soon as the epoch has been measured.

    early: Patience = field(default_factory=Patience)  # watches early stopping's monitor
    best_loss: float | None = None  # the validation loss of the best weights
    showing_best: bool = False  # whether the model has the best weights, with the latest set aside

    @property
    def epoch_loss(self) -> float | None:
        """The mean training loss of the current epoch so far, or None before its first batch."""
        return self.loss_sum / self.row if self.row else None

    @property
    def run_steps(self) -> int:
        """The number of updates in the current run."""
        return self.step - self.first_step

    @property
    def run_epochs(self) -> int:
        """The number of whole epochs in the current run."""
        return self.epoch - self.first_epoch

    @property
    def epochs_begun(self) -> int:
        """The number of epochs in the current run, counting an unfinished one."""
        return self.run_epochs + bool(self.row)

    def has_finished(self, train: Train) -> bool:
        """Whether the run has reached the length in `train`, or a rule has stopped it."""
        epochs, steps = run_length(train)
        return self.stopped or self.run_epochs >= epochs or self.run_steps >= steps

    def for_new_run(self) -> "TrainState":
        """A state in which schedules and stopping rules start over, but random numbers go on."""
        step, epoch = self.step, self.epoch
        return TrainState(step, epoch, step, epoch, row_weighted=self.row_weighted)

    def without_best(self) -> "TrainState":
        """A copy in which early stopping has forgotten its best weights and their score."""
        return replace(deepcopy(self), early=Patience(), best_loss=None, showing_best=False)


def run_length(train: Train) -> tuple[int, int]:
    """The most epochs and steps of a run. If only steps are given, epochs have no limit."""
    by_steps_alone = train.steps and "epochs" not in train.given()
    return NEVER if by_steps_alone else train.epochs, train.steps or NEVER
