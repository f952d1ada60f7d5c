"""A schedule as calls on buffers, with no address in it. A runtime only binds it to memory.

This file decides the order of the calls, the guard's place, and the cuts for calls to Python.
Each code generator says what a call is, and how a run of them is arranged.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from graphnet.ir import Tensor
from graphnet.ir.runtime_params import RUNTIME_PARAMS
from graphnet.schedule.kernel import Kernel
from graphnet.schedule.memory import Block, Buffer, MemoryPlan, Space
from graphnet.schedule.nesting import Pointer
from graphnet.schedule.schedule import Schedule

# One step as generated code reads it. Its batch is the rows that ORDER names from `start` on,
# and the guard records its `loss`. Every field takes eight bytes.
STEP_RECORD = np.dtype([*RUNTIME_PARAMS.descr, ("start", np.int64), ("loss", np.float64)])
ORDER = Block(Space.DATA, None)

Call = TypeVar("Call")
Segment = TypeVar("Segment")


class Address(NamedTuple):
    """A call's argument: so many bytes into a block."""

    block: Block
    offset: int = 0


class PerThread(NamedTuple):
    """An argument that differs from thread to thread."""

    addresses: tuple[Address, ...]


class Plan(ABC, Generic[Call, Segment]):
    """`prepare` runs when fixed arrays have changed, and `segments` at every run.

    Both hold segments of generated code, and between those the kernels that call Python.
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

    @property
    def can_gather(self) -> bool:
        """Whether a step can fetch its own batch and record its loss, with no help from Python."""
        schedule = self.schedule
        return schedule.guard is not None and "loss" in schedule.results and not schedule.calls_host

    def gathering(self, dtypes: Mapping[str, np.dtype[Any]]) -> Segment:
        """A whole step that begins by gathering each input from data of the given type."""
        gathers = [
            self._gather(tensor, Block(Space.DATA, name), dtypes[name])
            for name, tensor in self.schedule.inputs.items()
        ]
        calls = [call for call in self._each_run if not isinstance(call, Kernel)]
        return self._arrange(calls, gathers)

    def alone(self, kernel: Kernel | None) -> Segment:
        """One kernel's calls, or none, for profiles and comparisons."""
        return self._arrange(self.calls[kernel] if kernel else [])

    def buffer(self, pointer: Pointer) -> Buffer:
        return self.memory.buffers[pointer.buffer]

    def address(self, pointer: Pointer) -> Address:
        block, start, _, dtype = self.buffer(pointer)
        return Address(block, start + pointer.offset * dtype.itemsize)

    @abstractmethod
    def _lower(self, kernel: Kernel) -> list[Call]: ...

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
        for kernel in kernels:
            found += self.calls.get(kernel, [kernel])
        return found

    def _segments(self, work: Iterable[Call | Kernel]) -> list[Segment | Kernel]:
        segments: list[Segment | Kernel] = []
        for _, group in groupby(work, lambda item: isinstance(item, Kernel)):
            items = list(group)
            calls = [item for item in items if not isinstance(item, Kernel)]
            on_host = [item for item in items if isinstance(item, Kernel)]
            segments += on_host or [self._arrange(calls)]
        return segments
