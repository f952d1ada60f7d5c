"""A schedule as calls on buffers, with no address in it. A runtime only binds it to memory.

This file decides the order of the calls, the guard's place, and the cuts for calls to Python.
Each code generator says what a call is, and how a run of them is arranged.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from graphnet.ir import Loop, Tensor
from graphnet.ir.runtime_params import RUNTIME_PARAMS
from graphnet.schedule.kernel import Kernel
from graphnet.schedule.memory import Block, Buffer, MemoryPlan, Space
from graphnet.schedule.nest_builder import Pointer
from graphnet.schedule.schedule import Schedule

# One step as generated code reads it. Its batch is the rows that ORDER names from `start` on,
# and the guard records its `loss`. Every field takes eight bytes. If a program has counts other
# than its rows, they follow each record in the order of `count_names`.
STEP_RECORD = np.dtype([*RUNTIME_PARAMS.descr, ("start", np.int64), ("loss", np.float64)])
STEP_WORDS = STEP_RECORD.itemsize // 8
ORDER = Block(Space.DATA, None)
FIRST_TOKEN = "first_token/"  # before the name of a size: what `start` is for rows

Call = TypeVar("Call")
Segment = TypeVar("Segment")


class Address(NamedTuple):
    """A call's argument: so many bytes into a block."""

    block: Block
    offset: int = 0
    stride: int = 0  # In a loop, it moves this much further for each iteration's index.

    @classmethod
    def of(cls, buffer: Buffer, offset: int = 0, stride: int = 0) -> "Address":
        """`offset` and `stride` count the buffer's elements."""
        itemsize = buffer.dtype.itemsize
        return cls(buffer.block, buffer.start + offset * itemsize, stride * itemsize)


class Interpreted(NamedTuple):
    """Kernels that call Python, for an ArrayOp or an all-reduce. None of them is in a loop."""

    kernels: list[Kernel]


class PerThread(NamedTuple):
    """An argument that differs from thread to thread."""

    addresses: tuple[Address, ...]


class Plan(ABC, Generic[Call, Segment]):
    """`prepare` runs when fixed arrays have changed, and `segments` at every run.

    Both hold segments of generated code, and between those the kernels that need Python.
    """

    def __init__(self, schedule: Schedule, memory: MemoryPlan):
        self.schedule, self.memory = schedule, memory
        self.calls = {x: self._lower(x) for x in schedule.kernels if self._generates(x)}
        self._each_run = self._calls_of(schedule.forward + schedule.reverse)
        if schedule.guard is not None:
            self._each_run.append(self._guard(schedule.guard, schedule.results.get("loss")))
        self._each_run += self._calls_of(schedule.update)
        self.prepare = self._segments(self._calls_of(schedule.prepare))
        self.segments = self._segments(self._each_run)

    def gathering(self, dtypes: Mapping[str, np.dtype[Any]]) -> Segment:
        """A whole step that begins by gathering each input from data of the given type.

        It is one segment, so the schedule must not call Python.
        """
        gathers = [
            self._gather(tensor, Block(Space.DATA, name), dtypes[name])
            for name, tensor in self.schedule.inputs.items()
        ]
        calls = [call for call in self._each_run if not isinstance(call, Kernel)]
        return self._arrange(calls, gathers)

    def alone(self, kernel: Kernel | None, all_iterations: bool = False) -> Segment:
        """One kernel's calls, or none, for profiles and comparisons.

        A kernel in a loop runs for each of its iterations, or else only for the index 0.
        """
        calls = self.calls[kernel] if kernel else []
        loop = kernel.loop if kernel and all_iterations else None
        return self._arrange(self._loop(loop, calls) if loop else calls)

    def buffer(self, pointer: Pointer) -> Buffer:
        return self.memory.buffers[pointer.buffer]

    def address(self, pointer: Pointer) -> Address:
        return Address.of(self.buffer(pointer), pointer.offset, pointer.stride)

    def _generates(self, kernel: Kernel) -> bool:
        """Whether there is code for a kernel. The others are left to the interpreter."""
        return not kernel.calls_host

    @abstractmethod
    def _lower(self, kernel: Kernel) -> list[Call]: ...

    @abstractmethod
    def _loop(self, loop: Loop, body: list[Call]) -> list[Call]:
        """Makes the body's calls once for each iteration."""

    @abstractmethod
    def _guard(self, guard: Tensor, loss: Tensor | None) -> Call:
        """Records the loss, and stops the run unless the guard is 0."""

    @abstractmethod
    def _gather(self, tensor: Tensor, data: Block, dtype: np.dtype[Any]) -> Call:
        """Copies the step's rows of `data`, which holds `dtype`, to an input."""

    @abstractmethod
    def _arrange(self, calls: Sequence[Call], gathers: Sequence[Call] | None = None) -> Segment:
        """Keeps apart the calls between which there is a hazard."""

    def _calls_of(self, kernels: Iterable[Kernel]) -> list[Call | Kernel]:
        found: list[Call | Kernel] = []
        for loop, group in groupby(kernels, lambda kernel: kernel.loop):
            if loop is not None:
                found += self._loop(loop, [call for x in group for call in self.calls[x]])
            else:
                found += (item for x in group for item in self.calls.get(x, [x]))
        return found

    def _segments(self, work: Iterable[Call | Kernel]) -> list[Segment | Interpreted]:
        segments: list[Segment | Interpreted] = []
        for _, group in groupby(work, lambda item: isinstance(item, Kernel)):
            items = list(group)
            calls = [item for item in items if not isinstance(item, Kernel)]
            on_host = [item for item in items if isinstance(item, Kernel)]
            segments.append(Interpreted(on_host) if on_host else self._arrange(calls))
        return segments


def count_names(schedule: Schedule) -> list[str]:
    """The counts that come with each batch, besides its rows: of tokens, and of iterations."""
    sizes = dict(schedule.binding.capacities)
    firsts = [FIRST_TOKEN + name for name in sizes if schedule.binding.packs]
    return [*sizes, *schedule.counts, *firsts]
