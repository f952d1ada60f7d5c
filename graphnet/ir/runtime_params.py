"""The run-time values of one step. They can change without a new compilation."""

from typing import NamedTuple

import numpy as np


class RuntimeParams(NamedTuple):
    """What generated code is told about each step."""

    rows: int  # in this process, possibly 0
    global_rows: int  # in the whole batch: the divisor of a mean over rows
    row_offset: int = 0  # where this process's rows start in the whole batch
    seed: int = 0
    # The count of batches so far, which keys the random numbers; or `Program.sweeps`' index.
    step: int = 0
    # The number of the current optimizer's update, from 1; 0 on a batch that only accumulates.
    optimizer_step: int = 1
    lr: float = 0.0


RUNTIME_PARAMS = np.dtype(list(RuntimeParams.__annotations__.items()))
