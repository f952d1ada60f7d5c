"""What an op or an optimizer may ask for while it describes its computation."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from graphnet.errors import ShapeError
from graphnet.ir import Dims, Operand, Tensor, apply, describe
from graphnet.ir.shapes import split_rows
from graphnet.math import broadcast_to, cos, log1p, sqrt

# An initializer's name, {"name": ..., **options}, one number for all, or literal values.
Init: TypeAlias = str | Mapping[str, Any] | ArrayLike


@dataclass(frozen=True)
class Declaration:
    """An array that a node keeps between steps."""

    node: str
    name: str  # within the node
    dims: Dims
    init: Init | None  # None: whatever suits the activation that follows
    trainable: bool
    decays: bool | None = None  # None: unless its name is that of a bias or a norm's array
    sparse: bool = False  # whether only the entries that a batch looks up are updated
    is_int8: bool = False

    @property
    def full_name(self) -> str:
        """The name under which the array is saved, `NODE.name`."""
        return f"{self.node}.{self.name}"

    @property
    def is_weight(self) -> bool:
        """Whether decay, penalties and pruning apply."""
        by_name = self.name not in ("bias", "gamma", "beta")
        return self.trainable and (by_name if self.decays is None else self.decays)


class Context:
    """What an op's `forward` can ask for: arrays, state and random numbers.

    `name` is the node's name. `training` is False at inference, and always on a frozen node.
    """

    def __init__(self, name: str, training: bool, declare: Callable[[Declaration], Tensor]):
        self.name = name
        self.training = training  # False at inference, and always on a frozen node
        self.updates: list[tuple[Tensor, Tensor]] = []  # each state array and its next value
        self.min_rows = 1
        self.index_limits: list[tuple[Tensor, int]] = []
        self.signed_indices: set[Tensor] = set()
        self._declare = declare
        self._draws = count()

    def param(
        self,
        name: str,
        shape: Sequence[int],
        init: Init | None = None,
        *,
        is_weight: bool | None = None,
        sparse: bool = False,
    ) -> Tensor:
        """Declares a trainable array, which is saved as `NODE.name`, and returns its tensor.

        `init` is an initializer, a number or values. By default it suits the activation that
        follows. `is_weight` says whether decay, penalties and pruning apply. By default they do,
        unless the name is `bias`, `gamma` or `beta`. With `sparse`, any optimizer changes only the
        entries that `take` has read.
        """
        dims = _array_dims(shape)
        return self._declare(Declaration(self.name, name, dims, init, True, is_weight, sparse))

    def state(self, name: str, shape: Sequence[int], init: Init = 0.0) -> Tensor:
        """Declares and returns an array that is not trained. Only `update` changes it."""
        return self._declare(Declaration(self.name, name, _array_dims(shape), init, False))

    def update(self, state: Tensor, value: Operand) -> Tensor:
        """Stores `value` in `state` when a training step succeeds. Returns `value`."""
        if state.op != "array":
            raise TypeError("the first argument of ctx.update must come from ctx.state")
        new = broadcast_to(value, state.shape).astype(state.dtype)
        self.updates.append((state, new))
        return new

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Returns random numbers in [0, 1) of `shape`, which starts with `gn.ROWS` for a batch.

        They are new for each step, node and call, and the same on every backend.
        """
        batched, dims = split_rows(shape)
        stream = zlib.crc32(f"{self.name}/{next(self._draws)}".encode())
        return apply("uniform", dims=dims, stream=stream, batched=batched)

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Returns standard normal numbers of `shape`, made from `uniform` ones by Box-Muller."""
        return sqrt(-2 * log1p(-self.uniform(shape))) * cos(math.tau * self.uniform(shape))

    def require_rows(self, rows: int) -> None:
        """Declares that a training batch needs `rows` rows. Smaller ones are refused early."""
        self.min_rows = max(self.min_rows, rows)

    def require_indices(self, indices: Tensor, size: int, signed: bool = False) -> None:
        """Declares that `indices` must be whole numbers from 0 to `size` - 1.

        The data is then checked before the model runs. If they are `signed`, they may start at
        -`size`.
        """
        if signed:
            self.signed_indices.add(indices)
        self.index_limits.append((indices, size))


class UpdateContext(Context):
    """What an optimizer's `update` can ask for. Its `state` arrays belong to one weight array.

    `lr` is the scheduled learning rate, `step` counts the updates from 1, and `curvature()`
    estimates the Gauss-Newton diagonal on this batch.
    """

    def __init__(
        self, name: str, declare: Callable[[Declaration], Tensor], curvature: Callable[[], Tensor]
    ):
        super().__init__(name, True, declare)
        self.lr = apply("runtime", name="lr")  # after the learning-rate schedule
        self.step = apply("runtime", name="optimizer_step")  # 1 on the first update
        self.curvature = curvature  # estimates the Gauss-Newton diagonal on this batch


def _array_dims(shape: Sequence[int]) -> Dims:
    batched, dims = split_rows(shape)
    if batched or any(size < 1 for size in dims):
        raise ShapeError(f"an array cannot have shape {describe(shape)}; try `x.shape[1:]`")
    return dims
