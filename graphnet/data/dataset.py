"""Arrays that have been checked against a graph."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from graphnet.data.arrays import Array, Rows
from graphnet.data.sequences import Sizes, flat_values
from graphnet.data.splitting import Split, SplitKeys, held_out, trained_on
from graphnet.data.storage import require_finite, taken
from graphnet.ir import Dims
from graphnet.ir.ragged import LENGTHS, Ragged
from graphnet.ir.sizes import value_of


@dataclass(slots=True, eq=False)  # Not frozen: that would cost each `step` a microsecond.
class Dataset:
    """Inputs and targets that have been checked and encoded for one model.

    `model.dataset` makes one, and every method that takes data takes it. Its shapes are exact, and
    its labels and indices are in range. `inputs` and `targets` hold the arrays by name.
    """

    inputs: dict[str, Rows]
    targets: dict[str, Rows] = field(default_factory=dict)
    labels: frozenset[str] = frozenset()  # the targets that are given as class numbers
    row_weights: Array | None = None
    unseen: float = 0.0  # the weight of rows left out for a label that the model does not know
    split_keys: SplitKeys | None = None  # from a table, if the spec has data.time or data.group
    sizes: Sizes = field(default_factory=dict)  # each row's value of each named size
    folds: Array | None = None  # Member `folds[row] % members` of an ensemble holds the row out.

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(next(iter(self.inputs.values())))

    @property
    def has_lists(self) -> bool:
        """Whether any rows were given as a list. The answers are then lists too."""
        return any(isinstance(x, Ragged) for x in (*self.inputs.values(), *self.targets.values()))

    def longest(self, dims: Dims) -> Dims:
        """Returns `dims` in numbers, with each named size at its largest among the rows."""
        return tuple(int(np.max(value_of(size, self.sizes))) for size in dims)

    def take(self, indices: NDArray[np.integer] | slice) -> "Dataset":
        """Returns a `Dataset` of the rows at `indices`, which is an array or a slice."""
        return Dataset(
            {name: taken(array, indices) for name, array in self.inputs.items()},
            {name: taken(array, indices) for name, array in self.targets.items()},
            self.labels,
            None if self.row_weights is None else self.row_weights[indices],
            split_keys=self.split_keys and self.split_keys.take(indices),
            sizes={name: each[indices] for name, each in self.sizes.items()},
            folds=None if self.folds is None else self.folds[indices],
        )

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Returns the rows to train on, and a `share` of them held out for validation.

        They are chosen by `split_keys` if there are any, and otherwise at random within each class.
        """
        held = held_out(self.strata(), Split(share, seed), self.split_keys)
        kept = trained_on(held, self.split_keys)
        return self.take(np.flatnonzero(kept)), self.take(np.flatnonzero(held))

    def strata(self) -> Array:
        """Returns each row's class in the first target that has classes, or else zeros."""
        found = (strata_of(array, name in self.labels) for name, array in self.targets.items())
        return next((each for each in found if each is not None), np.zeros(self.rows))

    def feeds(self) -> dict[str, Rows]:
        """Returns the arrays under the names of a compiled program's inputs."""
        feeds = {f"input/{name}": array for name, array in self.inputs.items()}
        for name, array in self.targets.items():
            feeds[f"target/{name}"] = array
        for name, each in self.sizes.items():
            feeds[LENGTHS + name] = each
        if self.row_weights is not None:
            feeds["row_weights"] = self.row_weights
        if self.folds is not None:
            feeds["folds"] = self.folds
        return feeds

    def check_finite(self) -> None:
        """Raises a `DataError` that names the first NaN or infinity, if there is one."""
        for role, arrays in (("input", self.inputs), ("target", self.targets)):
            for name, array in arrays.items():
                require_finite(*flat_values(array, f"{role} {name!r}"), "is not a finite number")


def strata_of(target: Rows, are_labels: bool) -> Array | None:
    """Each row's class, if the target holds labels, two values or one-hot rows. Else None."""
    if isinstance(target, Ragged):
        return None
    columns: Array = target.reshape(len(target), -1)
    if are_labels:
        return columns[:, 0]
    is_low = columns == columns.min(axis=0)
    if not (is_low | (columns == columns.max(axis=0))).all():
        return None
    return columns[:, 0] if columns.shape[1] == 1 else np.asarray(is_low.argmin(axis=1))
