"""Weights that stay the same from run to run, so that they are rearranged only when they change."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from graphnet.runtime.memory import aligned_zeros
from graphnet.schedule.nest import Nest


class FixedSide:
    """The right side of a product that has no outer loops."""

    def __init__(self, nest: Nest, elements: NDArray[Any], offset: int):
        assert nest.product is not None
        depths, right = nest.product.depths, nest.product.right
        shape = (*(depth.extent for depth in depths), nest.extents[-1])
        strides = (*(depth.right_stride for depth in depths), right.strides[-1])
        start = elements.reshape(-1)[offset:]
        self._view = as_strided(start, shape, [step * start.itemsize for step in strides])
        self._rooms: dict[str, NDArray[Any]] = {}

    @property
    def matrix(self) -> NDArray[Any]:
        """[depth, columns], as it is now."""
        return self._view.reshape(-1, self._view.shape[-1])

    @property
    def nonzero(self) -> int:
        return int(np.count_nonzero(self._view != 0))

    def room(self, name: str, size: int, dtype: DTypeLike) -> NDArray[Any]:
        """Memory for a rearranged form. It is the same each time, since a kernel points to it."""
        if name not in self._rooms:
            self._rooms[name] = aligned_zeros((size,), dtype)
        return self._rooms[name]
