"""The run-time values of one step. They can change without a new compilation."""

from typing import NamedTuple

import numpy as np


class RuntimeParams(NamedTuple):
    rows: int  # in this process, possibly 0
    global_rows: int  # in the whole batch: the divisor of a mean over rows
    row_offset: int = 0  # where this process's rows start in the whole batch
    seed: int = 0
    step: int = 0  # batches so far, which keys the random numbers; or the number of a sweep
    optimizer_step: int = 1  # the present optimizer's update, from 1; 0 only accumulates
    lr: float = 0.0


RUNTIME_PARAMS = np.dtype(list(RuntimeParams.__annotations__.items()))
