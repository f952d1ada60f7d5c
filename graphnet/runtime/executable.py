"""What every backend makes of a schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.ir import Array
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.interpreter import interpret
from graphnet.runtime.memory import Memory, assign
from graphnet.schedule import Kernel, Schedule

Inputs = Mapping[str, NDArray[Any]]
Borrower = Callable[[str, NDArray[Any], Array], bool]


class Executable(ABC):
    """A schedule bound to a model's arrays and to an arena. Not safe to share between threads."""

    def __init__(self, schedule: Schedule, memory: Memory):
        self.schedule = schedule
        self.memory = memory
        self.capacity = memory.capacity
        self._inputs = schedule.inputs
        self._resize(0)
        self._prepare()

    def run(self, inputs: Inputs, frame: RuntimeParams) -> bool:
        """Runs every step. False means that the guard refused the update, and nothing changed."""
        self.load(inputs, frame.rows)
        return self._run(frame)

    def refresh(self) -> None:
        """Follows a change in the arrays. A program that fixes its arrays must be told of each."""
        self._prepare()

    def _prepare(self) -> None:
        for step in self.schedule.prepare:
            interpret(step, self.memory, RuntimeParams(0, 0))

    def result(self, name: str) -> Array:
        """A view, which the next run overwrites."""
        return self._results[name]

    def load(self, inputs: Inputs, rows: int, borrows: Borrower | None = None) -> None:
        """Copies each input to its buffer, unless `borrows` arranges to do without."""
        if rows != self._rows:
            self._resize(rows)
        for name, buffer in self._input_buffers:
            given = inputs[name]
            if given.shape != buffer.shape:
                raise ValueError(f"{name} has shape {given.shape}, not {buffer.shape}")
            if not (borrows and borrows(name, given, buffer)):
                assign(buffer, given)

    def stage(self, data: Inputs) -> Inputs:
        """`data` in the form from which `run_batches` gathers fastest."""
        return data

    def run_batches(
        self, data: Inputs, order: NDArray[np.int64], frames: NDArray[np.void]
    ) -> NDArray[np.float64]:
        """Makes a step for each frame, on the next rows that `order` names.

        Returns the loss of each step made, which stops short if the guard refuses one.
        """
        losses, start = [], 0
        for frame in map(RuntimeParams._make, frames.tolist()):
            rows, start = order[start : start + frame.rows], start + frame.rows
            if not self.run({name: data[name][rows] for name in self._inputs}, frame):
                break
            losses.append(float(self.result("loss")))
        return np.array(losses)

    @abstractmethod
    def run_kernel(self, step: Kernel, frame: RuntimeParams) -> None:
        """Runs one step alone, on what is in memory."""

    def runner(self, step: Kernel | None, frame: RuntimeParams) -> Callable[[], object]:
        """A function that runs one step, or none, with as little else as can be."""
        return partial(self.run_kernel, step, frame) if step else lambda: None

    @abstractmethod
    def _run(self, frame: RuntimeParams) -> bool: ...

    def _check_batches(self, data: Inputs, order: NDArray[np.int64], rows: NDArray[Any]) -> None:
        """Generated code checks no bounds."""
        if rows.min() < 0 or rows.max() > self.capacity or rows.sum() > len(order):
            raise ValueError("the frames ask for more rows than there is room or order for")
        first, last = order.min(initial=0), order.max(initial=-1)
        for name, tensor in self._inputs.items():
            if data[name].shape[1:] != tensor.dims or first < 0 or last >= len(data[name]):
                raise ValueError(f"{name} of shape {data[name].shape} lacks the rows asked for")

    def _resize(self, rows: int) -> None:
        if not 0 <= rows <= self.capacity:
            raise ValueError(f"{rows} rows do not fit a capacity of {self.capacity}")
        value = self.memory.value
        self._rows = rows
        self._input_buffers = [(name, value(x, rows)) for name, x in self._inputs.items()]
        self._results = {
            name: value(x, rows) if x.batched else value(x, rows).reshape(x.dims)
            for name, x in self.schedule.results.items()
        }


class Interpreter(Executable):
    """Makes one array call for each primitive."""

    def run_kernel(self, step: Kernel, frame: RuntimeParams) -> None:
        interpret(step, self.memory, frame)

    def _run(self, frame: RuntimeParams) -> bool:
        for step in self.schedule.forward + self.schedule.reverse:
            self.run_kernel(step, frame)
        if self.schedule.guard is not None and self.memory.buffer(self.schedule.guard)[0] != 0:
            return False
        for step in self.schedule.update:
            self.run_kernel(step, frame)
        return True
