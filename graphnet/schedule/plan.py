"""The Plan: a schedule as calls on buffers, with no address in it. A runtime binds it to memory.

This file decides the order of the calls, where the guard goes, and where Python must run. Each code
generator says what a call is, and how a sequence of calls is synchronised.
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

# One step as generated code reads it. Its batch is the rows that `ORDER` lists from `start` on, and
# the guard fills in its `loss`. Every field takes eight bytes. If a program has other counts than
# its rows, they follow each record, in the order of `count_names`.
STEP_RECORD = np.dtype([*RUNTIME_PARAMS.descr, ("start", np.int64), ("loss", np.float64)])
STEP_WORDS = STEP_RECORD.itemsize // 8
ORDER = Block(Space.DATA, None)  # the numbers of the data's rows, in the order of training
# With a size's name, the count that is to its tokens what `start` is to rows.
FIRST_TOKEN = "first_token/"

Call = TypeVar("Call")
Segment = TypeVar("Segment")


class Address(NamedTuple):
    """A call's argument that points `offset` bytes into a block."""

    block: Block
    offset: int = 0
    stride: int = 0  # In a scan, it moves this many bytes for each iteration.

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
    """The calls that run a schedule, in segments.

    The segments of `prepare` run when fixed arrays have changed, and those of `segments` at every
    run. Both lists alternate between generated code and kernels that need Python.
    """

    def __init__(self, schedule: Schedule, memory: MemoryPlan):
        self.schedule, self.memory = schedule, memory
        self.calls = {x: self._lower(x) for x in schedule.kernels if not x.calls_host}
        self._each_run = self._calls_of(schedule.forward + schedule.reverse)
        if schedule.guard is not None:
            self._each_run.append(self._guard(schedule.guard, schedule.results.get("loss")))
        self._each_run += self._calls_of(schedule.update)
        self.prepare = self._segments(self._calls_of(schedule.prepare))
        self.segments = self._segments(self._each_run)

    def gathering(self, dtypes: Mapping[str, np.dtype[Any]]) -> Segment:
        """A whole step, which first gathers each input's rows from data of the given type.

        It is a single segment, so the schedule must not call Python.
        """
        gathers = [
            self._gather(tensor, Block(Space.DATA, name), dtypes[name])
            for name, tensor in self.schedule.inputs.items()
        ]
        calls = [call for call in self._each_run if not isinstance(call, Kernel)]
        return self._arrange(calls, gathers)

    def alone(self, kernel: Kernel | None, all_iterations: bool = False) -> Segment:
        """A segment with one kernel's calls, or with none, for profiles and comparisons.

        A kernel in a loop runs for `all_iterations`, or else only for the iteration whose index is
        0.
        """
        calls = self.calls[kernel] if kernel else []
        loop = kernel.loop if kernel and all_iterations else None
        return self._arrange(self._loop(loop, calls) if loop else calls)

    def buffer(self, pointer: Pointer) -> Buffer:
        return self.memory.buffers[pointer.buffer]

    def address(self, pointer: Pointer) -> Address:
        return Address.of(self.buffer(pointer), pointer.offset, pointer.stride)

    @abstractmethod
    def _lower(self, kernel: Kernel) -> list[Call]:
        """The calls that run one kernel."""

    @abstractmethod
    def _loop(self, loop: Loop, body: list[Call]) -> list[Call]:
        """The calls that repeat `body` for each iteration."""

    @abstractmethod
    def _guard(self, guard: Tensor, loss: Tensor | None) -> Call:
        """The call that records the loss, and stops the run unless the guard is 0."""

    @abstractmethod
    def _gather(self, tensor: Tensor, data: Block, dtype: np.dtype[Any]) -> Call:
        """The call that copies the step's rows from `data`, which holds `dtype`, to an input."""

    @abstractmethod
    def _arrange(self, calls: Sequence[Call], gathers: Sequence[Call] | None = None) -> Segment:
        """Makes a segment in which calls with a hazard between them never run at the same time."""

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
    """The counts of tokens and of iterations that come with each batch, besides its rows."""
    sizes = dict(schedule.binding.capacities)
    firsts = [FIRST_TOKEN + name for name in sizes if schedule.binding.packs]
    return [*sizes, *schedule.counts, *firsts]
