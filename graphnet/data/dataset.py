"""Arrays that have been checked against a graph."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from graphnet.data.arrays import Array, place_in, require
from graphnet.errors import DataError


@dataclass(slots=True, eq=False)  # Not frozen: that would cost each `step` a microsecond.
class Dataset:
    """Shapes are exact, and labels and indices are in range. `Intake` makes these."""

    inputs: dict[str, Array]
    targets: dict[str, Array] = field(default_factory=dict)
    labels: frozenset[str] = frozenset()  # the targets that are given as class numbers
    row_weights: Array | None = None

    @property
    def rows(self) -> int:
        return len(next(iter(self.inputs.values())))

    def take(self, indices: NDArray[np.integer] | slice) -> "Dataset":
        return Dataset(
            {name: array[indices] for name, array in self.inputs.items()},
            {name: array[indices] for name, array in self.targets.items()},
            self.labels,
            None if self.row_weights is None else self.row_weights[indices],
        )

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """The rows to train on, and a random `share` held out, evenly from each class."""
        if not 0 < share < 1:
            raise DataError(f"the share to hold out must lie between 0 and 1, not {share}.")
        if self.rows < 2:
            raise DataError("at least two rows are needed to hold one out for validation.")
        count = min(max(round(self.rows * share), 1), self.rows - 1)
        order = np.random.default_rng(seed).permutation(self.rows)
        order = order[np.argsort(self._strata()[order], kind="stable")]
        held = np.zeros(self.rows, bool)
        held[order[(2 * np.arange(count) + 1) * self.rows // (2 * count)]] = True
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def feeds(self) -> dict[str, Array]:
        """The arrays under the names that a program's inputs have."""
        feeds = {f"input/{name}": array for name, array in self.inputs.items()}
        for name, array in self.targets.items():
            feeds[f"target/{name}"] = array
        if self.row_weights is not None:
            feeds["row_weights"] = self.row_weights
        return feeds

    def check_finite(self) -> None:
        for role, arrays in (("input", self.inputs), ("target", self.targets)):
            for name, array in arrays.items():
                if array.dtype.kind == "f":
                    place = place_in(f"{role} {name!r}")
                    require(np.isfinite(array), array, place, "is not a finite number")

    def _strata(self) -> Array:
        """Each row's class, from the first target that is a label, binary or one-hot."""
        for name, array in self.targets.items():
            columns = array.reshape(self.rows, -1)
            if name in self.labels:
                return columns[:, 0]
            if np.isin(columns, (-1, 0, 1)).all():
                return columns[:, 0] if columns.shape[1] == 1 else columns.argmax(axis=1)
        return np.zeros(self.rows)
