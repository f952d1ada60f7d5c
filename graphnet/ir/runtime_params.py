"""The run-time values of one step. They can change without a new compilation."""

from typing import NamedTuple

import numpy as np


class RuntimeParams(NamedTuple):
    rows: int  # in this process, possibly 0
    global_rows: int  # in the whole batch: the divisor of a mean over rows
    row_offset: int = 0  # where this process's rows start in the whole batch
    seed: int = 0
    step: int = 0  # updates made so far
    optimizer_step: int = 1  # which update of the present optimizer this is, counted from 1
    lr: float = 0.0


RUNTIME_PARAMS = np.dtype(list(RuntimeParams.__annotations__.items()))
