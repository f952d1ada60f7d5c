"""Where each thread finds a call's buffers, and which thread may touch which of their bytes."""

from collections.abc import Hashable
from enum import Enum, auto
from itertools import count
from typing import Any

import numpy as np

from graphnet.codegen.llvm.calls import Call
from graphnet.codegen.llvm.kernel import CACHE_LINE
from graphnet.ir import Tensor
from graphnet.schedule.hazards import Touch
from graphnet.schedule.memory import Block, Buffer, MemoryPlan, Space
from graphnet.schedule.nest_builder import Pointer
from graphnet.schedule.plan import Address, PerThread

Operand = Pointer | Buffer  # a part of a tensor or an array, or a buffer that the plan has added

# Partial sums of at least this many bytes share memory, although that costs a barrier.
_WORTH_A_BARRIER = 2**20


class Partition(Enum):
    """Which threads run a call, and on what."""

    BY_ROWS = auto()  # Each thread handles its own rows.
    ANY = auto()  # Each thread handles some part, which may differ from kernel to kernel.
    REPLICATED = auto()  # Each thread does all of the work, into a replica of its own.
    FIRST = auto()  # Only the first thread runs it.


class Arguments:
    """Fills in the arguments and the touches of calls, in the order in which they run."""

    def __init__(self, memory: MemoryPlan, threads: int):
        self._memory, self._threads = memory, threads
        self._names = count()
        self._reused: dict[Hashable, list[Buffer]] = {}
        # The first thread's replica is the one in the arena; these are those of all the others.
        self.replicas: dict[Tensor, list[Buffer]] = {}

    def give(self, call: Call, operand: Operand, partition: Partition, writes: bool) -> None:
        """Makes `operand` the call's next argument."""
        owner: Hashable = Partition.FIRST if partition is Partition.FIRST else None
        if isinstance(operand, Buffer):
            call.touches.append(Touch(operand, writes, owner))
            call.arguments.append(Address.of(operand))
            return
        tensor, buffer = operand.buffer, self._memory.buffers[operand.buffer]
        copies = [buffer]
        if isinstance(tensor, Tensor):
            if partition is Partition.REPLICATED and writes and self._threads > 1:
                self.replicas[tensor] = self._reserve(self._threads - 1, buffer.size, buffer.dtype)
            if tensor in self.replicas:
                copies, owner = [buffer, *self.replicas[tensor]], Partition.FIRST
            elif partition is Partition.BY_ROWS and tensor.batched and not operand.across_rows:
                owner = buffer.start, buffer.size, tensor.lead
        call.touches.append(Touch(buffer, writes, owner))
        call.arguments.append(_addresses(copies, operand.offset, operand.stride))

    def give_partials(
        self, call: Call, size: int, dtype: np.dtype[Any], may_reuse: bool = False
    ) -> list[Buffer]:
        """Adds an argument that is, for each thread, its own buffer of `size` elements.

        With `may_reuse`, large buffers share their memory with earlier ones of the same size.
        """
        partials = self._reserve(self._threads, size * dtype.itemsize, dtype)
        if may_reuse and size * dtype.itemsize >= _WORTH_A_BARRIER:
            partials = self._reused.setdefault((size, dtype), partials)
        call.touches.append(Touch(Buffer.whole(*partials[0].block, dtype), writes=True))
        call.arguments.append(_addresses(partials))
        return partials

    def new_block(self, size: int) -> Block:
        return Block(Space.WORK, next(self._names), size)

    def _reserve(self, copies: int, size: int, dtype: np.dtype[Any]) -> list[Buffer]:
        """Buffers in a new block, no two of which share a cache line."""
        pitch = size + -size % CACHE_LINE
        block = self.new_block(copies * pitch)
        return [Buffer(block, number * pitch, size, dtype) for number in range(copies)]


def _addresses(copies: list[Buffer], offset: int = 0, stride: int = 0) -> Address | PerThread:
    addresses = tuple(Address.of(copy, offset, stride) for copy in copies)
    return PerThread(addresses) if len(addresses) > 1 else addresses[0]
