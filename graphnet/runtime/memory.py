"""Binds the blocks of a memory plan to arrays, on the host or on a GPU."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphnet.ir import Array, Dims, Loop, Tensor
from graphnet.ir.dtypes import bfloat16_bits
from graphnet.ir.tensor import literal_values
from graphnet.runtime.memory_limit import room_for
from graphnet.runtime.prepared import Entry, Prepared
from graphnet.runtime.ranks import ALONE
from graphnet.schedule import Schedule
from graphnet.schedule.memory import ALIGNMENT, Block, Buffer, Space, plan_memory

# A product loads whole vectors, so it may read, and then ignore, this far past its operand.
SLACK = 64


def aligned_zeros(shape: Dims, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, and are followed by `SLACK` readable bytes."""
    size = prod(shape) * np.dtype(dtype).itemsize
    with room_for(size, "a buffer of this network at this batch size"):
        block = np.zeros(size + ALIGNMENT + SLACK, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def assign(array: Array, values: Array) -> None:
    """Does `array[...] = values` for equal shapes, which CuPy refuses for values on the host."""
    if isinstance(array, np.ndarray) or not isinstance(values, np.ndarray):
        array[...] = values
    else:
        array.set(np.asarray(values, array.dtype, order="C"))


class Memory:
    """The memory of one executable. Each block is allocated when it is first needed."""

    def __init__(
        self,
        schedule: Schedule,
        arrays: Mapping[str, Array],
        capacity: int,
        xp: Any = np,
        prepared: Prepared | None = None,
    ):
        self.xp = xp
        self.ranks = ALONE  # the processes that take part in its all-reduces
        self.dtype = schedule.dtype
        self.capacity = capacity
        self.counts: dict[str, int] = {}  # the current batch's numbers of tokens and iterations
        self._schedule = schedule
        self.arrays = dict(arrays)
        self.prepared = prepared or Prepared()
        key = "memory", schedule, capacity
        self._plan = self.prepared.entry(key, lambda: plan_memory(schedule, capacity))
        self.plan = self._plan.value
        self._own: dict[Block, Array] = {}
        self._shared: dict[Block, Entry[Array]] = {}
        self._buffers: dict[Tensor, Array] = {}
        for buffer in self.plan.buffers.values():
            if buffer.block.space is Space.ARRAY:
                self._check_array(buffer)

    def buffer(self, tensor: Tensor) -> Array:
        """All of a stored tensor's memory, with a leading axis: the capacity, or else 1."""
        if tensor not in self._buffers:
            shape = (self._schedule.capacity_of(tensor.lead, self.capacity), *tensor.dims)
            self._buffers[tensor] = self.elements(self.plan.buffers[tensor]).reshape(shape)
        return self._buffers[tensor]

    def value(self, tensor: Tensor, rows: int) -> Array:
        """The part of a stored tensor's buffer that a batch of `rows` rows fills."""
        return self.buffer(tensor)[: self.count(tensor.lead, rows)]

    def count(self, lead: str | None, rows: int) -> int:
        """The length of a leading axis in the current batch."""
        return 1 if lead is None else rows if lead == "rows" else self.counts.get(lead, 0)

    def iterations(self, loop: Loop | None) -> range:
        """A loop's indices for the current batch, in the order in which they are visited."""
        if loop is None:
            return range(1)
        indices = range(self.counts[loop.count] if loop.count else loop.length)
        return indices[::-1] if loop.reverse else indices

    def elements(self, buffer: Buffer) -> Array:
        """A buffer as a flat array of its own type."""
        block, start, size, dtype = buffer
        return self._bytes(block)[start : start + size].view(dtype)

    def address(self, block: Block) -> int:
        """Where a block starts.

        For a caller's data it is 0, since that address comes with a run.
        """
        if block.space is Space.DATA:
            return 0
        memory = self._bytes(block)
        return int(memory.ctypes.data if self.xp is np else memory.data.ptr)

    def shared(self, block: Block) -> Entry[Array]:
        """A prepared block, with the version of the arrays that it was last filled from."""
        if block not in self._shared:
            self._shared[block] = self.prepared.entry(block, lambda: self._zeros(block.size))
        return self._shared[block]

    def allocations(self) -> list[Array]:
        """The arrays that it keeps alive, other than the model's. Another thread may ask."""
        own = [x for block, x in self._own.copy().items() if block.space is not Space.ARRAY]
        return own + [entry.value for entry in self._shared.copy().values()]

    def release(self, block: Block) -> None:
        """Drops a block that a new plan no longer uses."""
        self._own.pop(block, None)
        self._shared.pop(block, None)

    def _bytes(self, block: Block) -> Array:
        if block.space is Space.PREPARED:
            return self.shared(block).value
        if block not in self._own:
            self._own[block] = self._allocate(block)
        return self._own[block]

    def _allocate(self, block: Block) -> Array:
        if block.space is Space.ARRAY:
            return self.arrays[str(block.name)].reshape(-1).view(np.uint8)
        memory = self._zeros(block.size)
        if isinstance(literal := block.name, Tensor) and block.space is Space.LITERAL:
            values = literal_values(literal).reshape(-1)
            values = bfloat16_bits(np, values) if literal.dtype == "bfloat16" else values
            assign(memory.view(self.plan.buffers[literal].dtype), values)
        return memory

    def _check_array(self, buffer: Buffer) -> None:
        """Refuses an array of another size or type, since generated code checks neither."""
        name, dtype = str(buffer.block.name), buffer.dtype
        array = self.arrays[name]
        if array.nbytes != buffer.size or array.dtype != dtype or not array.flags.c_contiguous:
            count = buffer.size // dtype.itemsize
            raise ValueError(f"array {name!r} must hold {count} contiguous values of {dtype}")

    def _zeros(self, size: int) -> Array:
        return (aligned_zeros if self.xp is np else self.xp.zeros)((size,), np.uint8)
