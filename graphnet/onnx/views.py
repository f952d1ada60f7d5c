"""Lazy reshapes, transposes and broadcasts, for translating to and from ONNX.

graphnet has channels last and keeps the batch apart. ONNX has channels first, and merges the batch
with time or heads. So each value stays stored as its last operator left it, and a `View` notes
which factors each of its axes is merged from. For example, a tensor stored as [time, 8] is seen as
[batch · 2, time, 4] by the axes ((batch, outer part of axis 1), (axis 0,), (inner part of axis
1,)).
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from math import prod
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import ShapeError
from graphnet.ir import Dims, Size

Array: TypeAlias = NDArray[Any]

FLOAT32 = np.dtype(np.float32)
# The two places that are not in memory: the batch, and an axis along which a value repeats.
BATCH, REPEATED = (-1,), ()
ACROSS_ROWS = ()  # the `row_step` of a value that depends on its row's number in another way
MIXES_ROWS = "it works along the batch, and graphnet keeps rows apart"


class Factor(NamedTuple):
    """A part of an axis. Sorting a view's factors by place gives their order in memory."""

    size: int
    place: tuple[int, ...]  # the stored axis, and then which part of it

    @property
    def is_stored(self) -> bool:
        return self.place > BATCH


Axis: TypeAlias = tuple[Factor, ...]


@dataclass(frozen=True)
class View:
    """A value whose elements are those of the tensor `name`, seen in another shape or order.

    `stored` is the shape of that tensor's rows, and `axes` has the factors of each of the value's
    axes.
    """

    name: str
    stored: Dims
    axes: tuple[Axis, ...]
    dtype: np.dtype[Any] = FLOAT32
    # Nonzero for indices that count through the batch, such as arange(batch): the value is the
    # stored one plus this times the row's number. A tuple has a step for each entry of the last
    # axis.
    row_step: int | tuple[int, ...] = 0

    @classmethod
    def of(cls, name: str, stored: Dims) -> Self:
        """The view that sees a tensor just as it is stored."""
        return cls(name, stored, tuple((Factor(size, (at,)),) for at, size in enumerate(stored)))

    @property
    def dims(self) -> Dims:
        return tuple(map(size_of, self.axes))

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def factors(self) -> list[Factor]:
        return list(chain(*self.axes))

    @property
    def batch_axis(self) -> int | None:
        return next((at for at, axis in enumerate(self.axes) if has_batch(axis)), None)

    @property
    def is_permuted(self) -> bool:
        """Whether the factors are in another order than in memory."""
        return (places := stored_places(self.factors)) != sorted(places)

    def position(self, axis: int) -> int:
        """The stored axis that holds `axis`, once `LayoutBuilder.isolated` has given it its own."""
        return self.axes[axis][0].place[0]

    def transposed(self, order: Iterable[int]) -> "View":
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def with_axes(self, axes: Iterable[Axis]) -> "View":
        return replace(self, axes=tuple(axes))

    def widened(self, rank: int) -> "View":
        """The view with axes of size 1 in front, up to `rank`."""
        return self.with_axes([()] * (rank - self.ndim) + list(self.axes))

    def expanded(self, dims: Dims) -> "View":
        """The view broadcast to `dims`."""
        pairs = zip(self.widened(len(dims)).axes, dims, strict=True)
        return self.with_axes(
            (Factor(size, REPEATED),) if size_of(axis) == 1 != size else axis
            for axis, size in pairs
        )

    def with_name(self, name: str) -> "View":
        """The same view of another tensor, which is stored as this one is."""
        return replace(self, name=name)

    def regrouped(self, dims: Dims) -> "View | None":
        """The view reshaped to `dims`, or None if that would cut across its factors."""
        axes = _regrouped(self, dims)
        return None if axes is None else self.with_axes(axes)

    def through(self, inner: "View") -> "View":
        """This view of `inner`'s tensor, where `inner` has the shape that this one has stored."""
        axes = (
            tuple(chain(*(inner.axes[f.place[0]] if f.is_stored else [f] for f in axis)))
            for axis in self.axes
        )
        return replace(self, name=inner.name, stored=inner.stored, axes=tuple(axes))


Operand: TypeAlias = View | Array  # An array is the same for every row.


class DifferentSizes(ShapeError):
    """Two sizes that would have to be equal are not."""

    def __init__(self, a: int, b: int):
        super().__init__(f"an axis of {a} meets one of {b}")
        self.sizes = a, b


def size_of(factors: Iterable[Factor]) -> int:
    return prod(factor.size for factor in factors)


def holds_values(factors: Iterable[Factor]) -> bool:
    """Whether a row's values may differ along these factors."""
    return bool(stored_places(factors))


def has_batch(factors: Iterable[Factor]) -> bool:
    return any(factor.place == BATCH for factor in factors)


def dims_of(operand: Operand) -> Dims:
    return operand.dims if isinstance(operand, View) else operand.shape


def exact_quotient(a: int, b: int) -> int | None:
    """a / b, if that is a size whatever the names stand for."""
    if not isinstance(b, Size):
        return quotient if (quotient := a // b) * b == a else None
    if not isinstance(a, Size):
        return None
    # A quotient that has none of b's names is found by giving them any number.
    values = {name: Size.named(name) for name in a.names} | dict.fromkeys(b.names, 2**20)
    with suppress(ShapeError, ZeroDivisionError):
        quotient = a.evaluate(values) // b.evaluate(values)
        return quotient if quotient * b == a else a // b
    return None


def compact(array: Array) -> Array:
    """The smallest array of the same rank that broadcasts to this one."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if not array.strides[axis] or (array == first).all():
            array = first
    return array


def stored_places(factors: Iterable[Factor]) -> list[tuple[int, ...]]:
    """The places in memory of the factors that hold more than one value."""
    return [f.place for f in factors if f.is_stored and f.size != 1]


def _regrouped(view: View, dims: Dims) -> list[Axis] | None:
    """Deals the view's factors out to axes of `dims`, and splits one where an axis ends in it."""
    if dims == view.dims:
        return list(view.axes)
    queue, axes = _coalesced(view), []
    for size in dims:
        axis, left = [], size
        while left != 1:
            if not queue:
                return None
            factor = queue.pop(0)
            if (rest := exact_quotient(left, factor.size)) is not None:
                axis.append(factor)
                left = rest
            elif factor.place != BATCH and (rest := exact_quotient(factor.size, left)):
                outer, inner = (
                    (*factor.place, n) if factor.is_stored else REPEATED for n in (0, 1)
                )
                axis.append(Factor(left, outer))
                queue.insert(0, Factor(rest, inner))
                left = 1
            else:
                return None
        axes.append(tuple(axis))
    return None if queue else axes


def _coalesced(view: View) -> list[Factor]:
    """The factors in order, with neighbouring parts of one stored axis joined again."""
    in_memory = sorted(stored_places(view.factors))
    joined: list[Factor] = []
    before = -2  # where in memory the last factor lies
    for factor in (f for f in view.factors if f.size != 1):
        here = in_memory.index(factor.place) if factor.is_stored else -2
        if here == before + 1 and joined[-1].place[0] == factor.place[0]:
            joined[-1] = Factor(joined[-1].size * factor.size, joined[-1].place)
        else:
            joined.append(factor)
        before = here
    return joined
