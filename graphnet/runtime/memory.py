"""The buffers of one executable: a planned arena, and the model's arrays."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphnet.ir import Array, Dims, Tensor
from graphnet.runtime.memory_limit import room_for
from graphnet.runtime.ranks import ALONE
from graphnet.schedule import Schedule
from graphnet.schedule.memory import ALIGNMENT, plan_memory

# A product loads whole vectors, so it may read, and then ignore, this far past its operand.
SLACK = 64


def aligned_zeros(shape: Dims, dtype: DTypeLike) -> NDArray[Any]:
    size = prod(shape) * np.dtype(dtype).itemsize
    with room_for(size, "a buffer of this network at this batch size"):
        block = np.zeros(size + ALIGNMENT + SLACK, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def assign(array: Array, values: Array) -> None:
    """`array[...] = values`, which CuPy refuses for values on the host. The shapes are equal."""
    if isinstance(array, np.ndarray) or not isinstance(values, np.ndarray):
        array[...] = values
    else:
        array.set(np.asarray(values, array.dtype, order="C"))


class Memory:
    def __init__(
        self, schedule: Schedule, arrays: Mapping[str, Array], capacity: int, xp: Any = np
    ):
        self.xp = xp
        self.ranks = ALONE  # with whom its all-reduces are made
        self.dtype = schedule.dtype
        self.capacity = capacity
        self.arrays = dict(arrays)
        self.plan = plan_memory(schedule, capacity)
        self._arena = self._zeros((self.plan.size // self.dtype.itemsize,))
        self._buffers: dict[Tensor, Array] = {}
        for step in schedule.kernels:
            for name, value in step.writes.items():
                self._array(name, value.dims)

    def buffer(self, tensor: Tensor) -> Array:
        """All of a stored tensor's memory, with a leading axis: the capacity, or else 1."""
        if tensor not in self._buffers:
            self._buffers[tensor] = self._locate(tensor)
        return self._buffers[tensor]

    def value(self, tensor: Tensor, rows: int) -> Array:
        return self.buffer(tensor)[: rows if tensor.batched else 1]

    def _locate(self, tensor: Tensor) -> Array:
        shape = (self.capacity if tensor.batched else 1, *tensor.dims)
        if tensor.op == "array":
            return self._array(tensor.attrs["name"], tensor.dims).reshape(shape)
        if tensor.op == "literal":
            literal = self._zeros(shape)
            assign(literal, np.frombuffer(tensor.attrs["values"]).reshape(shape))
            return literal
        start = self.plan.spans[tensor].start // self.dtype.itemsize
        return self._arena[start : start + prod(shape)].reshape(shape)

    def _array(self, name: str, dims: Dims) -> Array:
        """Generated code checks nothing, so this does."""
        array = self.arrays[name]
        if array.shape != dims or array.dtype != self.dtype or not array.flags.c_contiguous:
            raise ValueError(f"array {name!r} must be contiguous {self.dtype} of shape {dims}")
        return array

    def _zeros(self, shape: Dims) -> Array:
        return (aligned_zeros if self.xp is np else self.xp.zeros)(shape, self.dtype)
