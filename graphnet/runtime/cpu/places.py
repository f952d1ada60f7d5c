"""Where each thread finds a buffer, and which thread may touch which of its bytes."""

from collections.abc import Hashable
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.llvm.kernel import CACHE_LINE
from graphnet.ir import Tensor
from graphnet.runtime.cpu.barriers import Call, Touch
from graphnet.runtime.memory import Memory, aligned_zeros

Buffer = Tensor | str | NDArray[Any]  # in the arena, a model's array, or the backend's own


class Partition(Enum):
    """Which threads run a call, and on what."""

    BY_ROWS = auto()  # each on its own rows
    ANY = auto()  # each on some part
    EACH = auto()  # each on all of it, into buffers of its own
    FIRST = auto()  # only the first


class Places:
    def __init__(self, memory: Memory, threads: int):
        self._memory, self._threads = memory, threads
        self._kept: list[NDArray[Any]] = []
        # The first thread's copy is the one in the arena; these are those of all the others.
        self._twins: dict[Tensor, NDArray[Any]] = {}
        self._twin_addresses: dict[Tensor, NDArray[np.int64]] = {}

    def give(
        self, call: Call, buffer: Buffer, crew: Partition, writes: bool, offset: int = 0
    ) -> None:
        """Makes `buffer` the call's next argument."""
        array = self.array(buffer)
        touch = Touch.of(array, writes, Partition.FIRST if crew is Partition.FIRST else None)
        addresses: int | NDArray[np.int64] = touch.start
        if isinstance(buffer, Tensor):
            if crew is Partition.EACH and writes and self._threads > 1:
                self._twins[buffer] = self._rows(self._threads - 1, array.size)
                self._twin_addresses[buffer] = np.append(touch.start, _starts(self._twins[buffer]))
            if buffer in self._twins:
                touch = touch._replace(owner=Partition.FIRST)
                addresses = self._twin_addresses[buffer]
            elif crew is Partition.BY_ROWS and buffer.batched:
                owner: Hashable = (touch.start, buffer.row_size)
                touch = touch._replace(owner=owner)
            if buffer.op == "input":
                call.inputs.append((len(call.arguments), buffer.attrs["name"]))
        call.touches.append(touch)
        call.arguments.append(addresses + offset * array.itemsize)

    def give_copies(self, call: Call, size: int) -> NDArray[Any]:
        """Makes a new buffer for each thread the call's next argument."""
        copies = self._rows(self._threads, size)
        call.touches.append(Touch.of(copies, True, None))
        call.arguments.append(_starts(copies))
        return copies

    def spread(self, tensor: Tensor) -> None:
        """Gives every thread what was just written to the arena from outside."""
        if tensor in self._twins:
            self._twins[tensor][:, : tensor.row_size] = self.array(tensor).reshape(-1)

    def array(self, buffer: Buffer) -> NDArray[Any]:
        if isinstance(buffer, Tensor):
            return np.asarray(self._memory.buffer(buffer))
        return self._memory.arrays[buffer] if isinstance(buffer, str) else buffer

    def zeros(self, *shape: int) -> NDArray[Any]:
        self._kept.append(aligned_zeros(shape, self._memory.dtype))
        return self._kept[-1]

    def _rows(self, count: int, size: int) -> NDArray[Any]:
        """No two share a cache line."""
        return self.zeros(count, size + -size % (CACHE_LINE // self._memory.dtype.itemsize))


def _starts(rows: NDArray[Any]) -> NDArray[np.int64]:
    return np.arange(len(rows)) * rows.strides[0] + rows.ctypes.data
