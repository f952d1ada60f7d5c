"""An executable is what a backend makes of a schedule. This file has what all backends share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import DataError
from graphnet.ir import Array
from graphnet.ir.dtypes import bfloat16_bits
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.gpu import on_host
from graphnet.runtime.interpreter import interpret, interpret_all
from graphnet.runtime.memory import Memory, assign
from graphnet.runtime.ragged import RaggedBatch
from graphnet.schedule import Kernel, Schedule
from graphnet.schedule.plan import STEP_RECORD, count_names
from graphnet.transforms.program import FAULT

Inputs = Mapping[str, NDArray[Any]]
# Takes an input's name, the caller's array and the input's buffer. It returns True if it has made
# the kernels read that array in place.
Borrower = Callable[[str, NDArray[Any], Array], bool]
Order = NDArray[np.int64]  # row numbers of a data set
Records = NDArray[np.void]  # one for each step

NO_ROWS = RuntimeParams(0, 0)


class Executable(ABC):
    """A schedule bound to a model's arrays and to an arena. One thread at a time may use it."""

    def __init__(self, schedule: Schedule, memory: Memory):
        self.schedule = schedule
        self.memory = memory
        self.capacity = memory.capacity
        self._inputs = schedule.inputs
        self._is_on_host = memory.xp is np
        self._bfloat16_inputs = [name for name, x in self._inputs.items() if x.dtype == "bfloat16"]
        self._converts_inputs = bool(schedule.binding.capacities or self._bfloat16_inputs)
        self._prepared = memory.prepared if schedule.fixed else None
        self._version = -1  # the version of the arrays that it was last prepared for
        self._batch: RaggedBatch | None = None
        self._resize(0)

    def run(self, inputs: Inputs, params: RuntimeParams) -> bool:
        """Runs every kernel. False means that the guard failed, and that no array has changed."""
        self.load(inputs, params.rows)
        return self._run(params)

    def result(self, name: str) -> Array:
        """A view of a result, which the next run overwrites. Uneven rows come as `Ragged`."""
        if self._batch and name in self.schedule.named_results:
            return self._batch.result(name, self._results[name])
        return self._results[name]

    def raise_fault(self) -> None:
        """After a failed guard, raises a DataError if a check of indices was the cause."""
        for name in self.schedule.results:
            if name.startswith(FAULT) and self.result(name) != 0:
                raise DataError(f"{name.removeprefix(FAULT)}.")

    def load(self, inputs: Inputs, rows: int, borrows: Borrower | None = None) -> None:
        """Copies each input to its buffer, unless `borrows` makes the kernels read it in place."""
        if self._prepared and self._prepared.version != self._version:  # inlined, for speed
            self._keep_prepared()
        if self._converts_inputs:
            inputs = self._converted(inputs, rows)
        if rows != self._rows:
            self._resize(rows)
        for name, buffer in self._input_buffers:
            given = inputs[name]
            if given.shape != buffer.shape:
                raise ValueError(f"{name} has shape {given.shape}, not {buffer.shape}")
            if borrows and borrows(name, given, buffer):
                continue
            if self._is_on_host:  # `assign`, inlined for speed
                buffer[...] = given
            else:
                assign(buffer, given)

    def stage(self, data: Inputs) -> Inputs:
        """Returns `data` in the form from which `run_batches` gathers fastest."""
        return data

    def compile(self, staged: Inputs | None = None) -> None:  # noqa: B027
        """Compiles now what `run` needs, or with `staged` data what `run_batches` needs.

        Call it before deferring signals, so that Ctrl-C need not wait for the compiler.
        """

    def run_batches(self, data: Inputs, order: Order, params: Records) -> NDArray[np.float64]:
        """Makes a step for each record of `params`, on the next rows that `order` lists.

        Returns the loss of each step that was made. It stops at a step whose guard fails.
        """
        losses, start = [], 0
        for step in map(RuntimeParams._make, params.tolist()):
            rows, start = order[start : start + step.rows], start + step.rows
            if not self.run({name: data[name][rows] for name in data}, step):
                break
            losses.append(float(self.result("loss")))
        return np.array(losses)

    @abstractmethod
    def run_kernel(self, kernel: Kernel, params: RuntimeParams) -> None:
        """Runs one kernel on what is in memory after `load`. In a loop, it runs the index 0."""

    def runner(self, kernel: Kernel | None, params: RuntimeParams) -> Callable[[], object]:
        """Returns a function that runs one kernel, for all iterations of its loop, to time it."""
        return partial(interpret_all, [kernel] if kernel else [], self.memory, params)

    @abstractmethod
    def _run(self, params: RuntimeParams) -> bool:
        """As `run`, once the inputs are loaded."""

    def _run_prepare_phase(self) -> None:
        interpret_all(self.schedule.prepare, self.memory, NO_ROWS)

    def _pack_weights(self, version: int) -> None:  # noqa: B027  Only the CPU needs it.
        """Lays out the weights as the kernels read them, after the prepare phase."""

    def _keep_prepared(self) -> None:
        """Runs the prepare phase and packs the weights, if the arrays have changed.

        The first executable to see the change does that for all, and the others wait for it.
        """
        if self._prepared is None or self._prepared.version == self._version:
            return
        memory = self.memory
        with memory.prepared.lock:
            version = memory.prepared.version
            stores = (x for kernel in self.schedule.prepare for x in kernel.stores)
            entries = {memory.shared(memory.plan.buffers[x].block) for x in stores}
            if any(entry.version != version for entry in entries):
                self._run_prepare_phase()
            for entry in entries:
                entry.version = version
            self._pack_weights(version)
            self._version = version

    def _converted(self, inputs: Inputs, rows: int) -> Inputs:
        """The inputs as memory holds them: uneven rows packed or padded, and bfloat16 as bits."""
        if self.schedule.binding.capacities:
            if not (self._batch and self._batch.has_same_lengths(inputs)):
                self._batch, batch = None, RaggedBatch(self.schedule, inputs)
                self.memory.counts = batch.counts
                self._resize(rows)
                self._batch = batch  # last, in case of Ctrl-C
            inputs = self._batch.inputs(inputs, self._inputs)
        bits = {name: bfloat16_bits(np, on_host(inputs[name])) for name in self._bfloat16_inputs}
        return {**inputs, **bits}

    def _resize(self, rows: int) -> None:
        """Makes the views of the inputs and results for a batch of `rows` rows."""
        if not 0 <= rows <= self.capacity:
            raise ValueError(f"{rows} rows do not fit a capacity of {self.capacity}")
        value = self.memory.value
        self._rows = -1  # If Ctrl-C interrupts this, the next run then makes the views again.
        self._input_buffers = [(name, value(x, rows)) for name, x in self._inputs.items()]
        self._results = {
            name: value(x, rows) if x.batched else value(x, rows).reshape(x.dims)
            for name, x in self.schedule.results.items()
        }
        self._rows = rows


class GeneratedExecutable(Executable):
    """Runs a Plan. Its steps gather their own batches, so many can run without Python."""

    def __init__(self, schedule: Schedule, memory: Memory):
        super().__init__(schedule, memory)
        records_loss = schedule.guard is not None and "loss" in schedule.results
        self._packs = schedule.binding.packs and not self._bfloat16_inputs
        is_readable = self._packs or not self._converts_inputs
        self._can_gather = records_loss and is_readable and not schedule.calls_host

    def stage(self, data: Inputs) -> Inputs:
        """Rows of different lengths stay as they are, since the host packs them for each call."""
        return data if self.schedule.binding.capacities else self._staged(data)

    def compile(self, staged: Inputs | None = None) -> None:
        self._keep_prepared()
        if staged is not None and self._packs:
            staged = self._in_own_types(dict.fromkeys(self._inputs, np.empty(0)))
        self._compile(staged if self._can_gather else None)

    def run_batches(self, data: Inputs, order: Order, params: Records) -> NDArray[np.float64]:
        if len(params) == 0 or not self._can_gather or (self._packs and not params["rows"].all()):
            return super().run_batches(data, order, params)
        self._keep_prepared()
        rows = params["rows"]
        ends = np.cumsum(rows)
        if rows.min() < 0 or rows.max() > self.capacity or ends[-1] > len(order):
            raise ValueError("the steps ask for more rows than there is room or order for")
        if self._packs:
            data, order, steps = self._packed_steps(data, order[: ends[-1]], rows)
        else:
            data, order = {name: data[name] for name in self._inputs}, order[: ends[-1]]
            self._check_rows(data, order)
            steps = np.zeros(len(params), STEP_RECORD)
        for name in RuntimeParams._fields:  # This is three times as fast as one copy of all fields.
            steps[name] = params[name]
        steps["start"] = ends - rows
        return self._run_steps(data, order, steps)

    @abstractmethod
    def _compile(self, data: Inputs | None) -> object:
        """Compiles the step that gathers its batch from `data`; with no data, what `run` needs."""

    @abstractmethod
    def _staged(self, data: Inputs) -> Inputs: ...

    @abstractmethod
    def _run_steps(self, data: Inputs, order: Order, steps: Records) -> NDArray[np.float64]:
        """Returns the losses of the steps that the guard let through."""

    def _packed_steps(
        self, data: Inputs, order: Order, rows: NDArray[np.int64]
    ) -> tuple[Inputs, Order, Records]:
        """Packs the rows that `order` lists. Returns them, their new order and the step records."""
        given, names = {name: data[name][order] for name in data}, count_names(self.schedule)
        batch = RaggedBatch(self.schedule, given)
        inputs, counts = batch.in_steps(given, self._inputs, rows)
        lengths = batch.counts | {"rows": len(order)}
        for name, tensor in self._inputs.items():  # Generated code checks no bounds.
            if inputs[name].shape != (shape := (lengths[tensor.lead or "rows"], *tensor.dims)):
                raise ValueError(f"{name} has shape {inputs[name].shape}, not {shape}")
        steps = np.zeros(len(rows), [*STEP_RECORD.descr, ("counts", np.int64, (len(names),))])
        steps["counts"] = np.stack([counts[name] for name in names], axis=1)
        return self._in_own_types(inputs), np.arange(max(lengths.values())), steps

    def _in_own_types(self, inputs: Inputs) -> Inputs:
        buffers = self.memory.plan.buffers
        return {
            name: np.asarray(inputs[name], buffers[x].dtype) for name, x in self._inputs.items()
        }

    def _check_rows(self, data: Inputs, order: Order) -> None:
        """Refuses rows that `data` lacks, since generated code checks no bounds."""
        first, last = order.min(initial=0), order.max(initial=-1)
        for name, tensor in self._inputs.items():
            if data[name].shape[1:] != tensor.dims or first < 0 or last >= len(data[name]):
                raise ValueError(f"{name} of shape {data[name].shape} lacks the rows asked for")


class Interpreter(Executable):
    """Runs a schedule with one NumPy or CuPy call for each primitive."""

    def run_kernel(self, kernel: Kernel, params: RuntimeParams) -> None:
        interpret(kernel, self.memory, params)

    def _run(self, params: RuntimeParams) -> bool:
        interpret_all(self.schedule.forward + self.schedule.reverse, self.memory, params)
        if self.schedule.guard is not None and self.memory.buffer(self.schedule.guard)[0] != 0:
            return False
        interpret_all(self.schedule.update, self.memory, params)
        return True
