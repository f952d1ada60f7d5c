"""NumPy, for the rate of its BLAS."""

from functools import partial

import numpy as np


def product(left, right):
    return partial(np.matmul, left, right, out=left @ right)
