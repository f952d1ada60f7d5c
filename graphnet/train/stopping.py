"""The rules that watch the loss: when to stop, and when the next optimizer takes over."""

import numpy as np
from numpy.typing import NDArray

from graphnet.data import Dataset
from graphnet.state.inference import evaluate
from graphnet.state.model_state import ModelState
from graphnet.state.train_state import NEVER, Patience, added_in_order


def steps_left_in_window(core: ModelState) -> int:
    """How many steps can be made before `has_settled` must look."""
    settle = core.train.settle
    return settle.window - core.counters.window_steps if settle else NEVER


def has_settled(core: ModelState, losses: NDArray[np.float64]) -> bool:
    """Counts `losses` in. Each full window's mean is compared with that of the one before."""
    settle, counters = core.train.settle, core.counters
    if settle is None:
        return False
    counters.window_sum = added_in_order(counters.window_sum, losses)
    counters.window_steps += len(losses)
    if counters.window_steps < settle.window:
        return False
    mean, before = counters.window_sum / settle.window, counters.last_window_mean
    counters.window_steps, counters.window_sum, counters.last_window_mean = 0, 0.0, mean
    return before is not None and abs(mean - before) <= settle.tolerance


def hand_over_if_stalled(core: ModelState, loss: float) -> None:
    """The next optimizer of the list starts with fresh state, at its own rate."""
    stall, counters = core.train.stall, core.counters
    if counters.optimizer + 1 == len(core.train.optimizers):
        return
    counters.stall.observe(loss, stall.min_delta, relative=True)
    if counters.stall.waited >= stall.patience:
        counters.optimizer, counters.optimizer_steps = counters.optimizer + 1, 0
        counters.stall, counters.plateau, counters.plateau_scale = Patience(), Patience(), 1.0
        core.arrays.set_slots({})
        core.programs.forget_updates()


def is_past_its_best(core: ModelState, val_loss: float) -> bool:
    """Early stopping. Shelves the weights if they are the best so far."""
    rule, patience = core.train.early_stopping, core.counters.early
    if rule is None:
        return False
    if patience.observe(val_loss, rule.min_delta, relative=False):
        core.arrays.shelf = core.arrays.read(core.arrays.weights)
    return patience.waited >= rule.patience


def stop(core: ModelState) -> None:
    """A rule has ended the run, so the best weights come back for good."""
    core.counters.stopped, core.counters.settled = True, False
    restore_best(core)
    forget_best(core)


def restore_best(core: ModelState) -> None:
    """The latest weights go on the shelf, in case the run is taken up again."""
    if core.arrays.shelf and not core.counters.showing_best:
        core.arrays.swap_with_shelf()
        core.counters.showing_best = True


def forget_best(core: ModelState) -> None:
    core.arrays.shelf = {}
    core.counters.early, core.counters.showing_best = Patience(), False


def resume_from_latest(core: ModelState, validation: Dataset | None) -> None:
    """Undoes `restore_best`, so that a run in two parts equals a run in one."""
    counters = core.counters
    if not counters.showing_best:
        return
    # Another loss means other weights or other data: then this is no longer the same run.
    if validation is None or evaluate(core, validation)["loss"] != counters.early.best:
        forget_best(core)
    else:
        core.arrays.swap_with_shelf()
        counters.showing_best = False
