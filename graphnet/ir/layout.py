"""Where the elements of one row of a tensor lie in a buffer."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, Self

Dims = tuple[int, ...]  # Until a program is bound to sizes, an entry may also be a `Size`.


class Layout(NamedTuple):
    """Element `index` lies at `offset + Σ index[axis] · strides[axis]`."""

    dims: Dims
    strides: Dims
    offset: int = 0

    @classmethod
    def dense(cls, dims: Dims) -> Self:
        """The row-major layout, with no gaps."""
        return cls(dims, tuple(prod(dims[axis + 1 :]) for axis in range(len(dims))))


def window_span(size: Sequence[int], dilation: Sequence[int]) -> Dims:
    """For each axis, how many positions lie between a window's ends, both included."""
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True))
