"""A quick check for batches like an earlier one. The full check takes longer than a small step."""

from dataclasses import dataclass

import numpy as np

from graphnet.data.arrays import Array
from graphnet.data.dataset import Dataset
from graphnet.graph import Target
from graphnet.ir import Dims

_FEW = 64  # Up to this many values, Python's min and max are faster than NumPy's.


@dataclass(frozen=True, slots=True)
class QuickCheck:
    """Checks arrays of the same shapes and types as a pair that passed the full check."""

    kinds: tuple[object, ...]
    input: str
    input_dims: Dims
    target: str
    target_dims: Dims
    labels: frozenset[str]
    limit: int | None  # Targets are whole numbers from 0 to below this; None for any number.
    input_limit: int | None  # The same for inputs that are indices.

    @classmethod
    def learn(
        cls, x: Array, y: Array, checked: Dataset, target: Target, bounds: Array | None
    ) -> "QuickCheck | None":
        """The check for arrays like `x` and `y`, or None if they always need the full one.

        `checked` is what the full check made of them, and `bounds` are those of the input's
        indices.
        """
        if bounds is not None and (x.dtype.kind not in "iu" or np.isinf(bounds).any()):
            return None
        [(x_name, x_checked)] = checked.inputs.items()
        [(y_name, y_checked)] = checked.targets.items()
        if target.task == "numbers":
            limit = None
        elif y.dtype.kind in "iub" and (checked.labels or target.task != "classes"):
            limit = target.dims[-1] if checked.labels else 2
        else:
            return None
        if np.dtype(object) in (x.dtype, y.dtype):
            return None
        x_dims, y_dims = x_checked.shape[1:], y_checked.shape[1:]
        input_limit = None if bounds is None else int(bounds.min())
        return cls(_kinds(x, y), x_name, x_dims, y_name, y_dims, checked.labels, limit, input_limit)

    def allows(self, x: Array, y: Array) -> bool:
        """Whether the values of arrays of the same types are in range."""
        if self.input_limit and not _lie_below(x, self.input_limit):
            return False
        return not self.limit or _lie_below(y, self.limit)

    def examples(self, x: Array, y: Array) -> Dataset | None:
        """The arrays as a `Dataset`, or None if they need the full check."""
        if _kinds(x, y) != self.kinds or not 0 < len(x) == len(y) or not self.allows(x, y):
            return None
        return Dataset(
            {self.input: x.reshape(len(x), *self.input_dims)},
            {self.target: y.reshape(len(y), *self.target_dims)},
            self.labels,
        )


def _kinds(x: Array, y: Array) -> tuple[object, ...]:
    return x.ndim, x.shape[1:], x.dtype, y.ndim, y.shape[1:], y.dtype


def _lie_below(numbers: Array, limit: int) -> bool:
    if numbers.size > _FEW:
        return int(numbers.min()) >= 0 and int(numbers.max()) < limit
    listed: list[int] = numbers.ravel().tolist()
    return min(listed) >= 0 and max(listed) < limit
