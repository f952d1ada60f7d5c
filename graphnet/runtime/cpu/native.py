"""Runs a schedule as generated machine code."""

import mmap
import struct
from collections.abc import Callable
from itertools import groupby
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.llvm.kernel import RECORDS
from graphnet.codegen.llvm.library import named
from graphnet.codegen.llvm.module import module_text
from graphnet.codegen.llvm.service import Gather
from graphnet.codegen.llvm.target import Target, host_target
from graphnet.ir import Array
from graphnet.ir.runtime_params import RUNTIME_PARAMS, RuntimeParams
from graphnet.runtime.cpu.barriers import Call, with_barriers
from graphnet.runtime.cpu.calls import Planner
from graphnet.runtime.cpu.job import Job
from graphnet.runtime.executable import Executable, Inputs
from graphnet.runtime.interpreter import interpret
from graphnet.runtime.memory import SLACK, Memory, aligned_zeros
from graphnet.schedule import Kernel, Schedule

_write_frame = struct.Struct(
    "".join(RUNTIME_PARAMS[name].char for name in RuntimeParams._fields)
).pack_into

_WORTH_BORROWING = 48 * 1024  # bytes; a smaller input is copied sooner than its address is found


@final
class NativeExecutable(Executable):
    def __init__(
        self, schedule: Schedule, memory: Memory, threads: int, target: Target | None = None
    ):
        super().__init__(schedule, memory)
        self._threads, self._target = threads, target or host_target()
        self._frame = np.zeros(1, RECORDS)
        self._frame_bytes = self._frame.view(np.uint8).data
        buffers = {name: memory.buffer(tensor) for name, tensor in self._inputs.items()}
        self._large_inputs = {name for name, x in buffers.items() if x.nbytes >= _WORTH_BORROWING}
        self._plan()

    def refresh(self) -> None:
        super().refresh()
        if not self._planner.rearrange():
            self._plan()

    def _plan(self) -> None:
        self._planner = Planner(self.schedule, self.memory, self._threads, self._target)
        self._work = _in_order(self.schedule, self._planner)
        shape = (self._planner.threads, self._planner.scratch_size)
        self._scratch = aligned_zeros(shape, self.memory.dtype)
        self._segments: list[Job | Kernel] = []  # compiled on first use
        self._batches: tuple[object, Job] | None = None  # for the last data, and what that was
        self._moved: dict[str, int] = {}  # how far from its buffer the one job reads an input

    def stage(self, data: Inputs) -> Inputs:
        return {name: self._readable(data[name]) for name in self._inputs}

    def _readable(self, array: NDArray[Any]) -> NDArray[Any]:
        dtype = array.dtype if Gather.can_read(array.dtype) else self.memory.dtype
        return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])

    def run_batches(
        self, data: Inputs, order: NDArray[np.int64], frames: NDArray[np.void]
    ) -> NDArray[np.float64]:
        calls = [item for item in self._work if isinstance(item, Call)]
        if len(calls) < len(self._work) or len(frames) == 0:
            return super().run_batches(data, order, frames)
        data, order = self.stage(data), np.ascontiguousarray(order, np.int64)
        ends = np.cumsum(frames["rows"])
        self._check_batches(data, order[: ends[-1]], frames["rows"])

        records = np.zeros(len(frames), RECORDS)
        for name in RuntimeParams._fields:  # thrice as fast as one copy of all the fields
            records[name] = frames[name]
        records["order"] = order.ctypes.data + (ends - frames["rows"]) * order.itemsize
        places = [(array.ctypes.data, array.dtype) for array in data.values()]
        if self._batches is None or self._batches[0] != places:
            gathers = [self._planner.gather(x, data[name]) for name, x in self._inputs.items()]
            self._batches = places, Job(gathers + calls, self._scratch, records)
        job = self._batches[1]
        job.aim_at(records)
        return records["loss"][: job.run()]

    def run_kernel(self, step: Kernel, frame: RuntimeParams) -> None:
        if step not in self._planner.calls:
            interpret(step, self.memory, frame)
            return
        for tensor in step.reads:
            self._planner.spread(tensor)
        self.runner(step, frame)()

    def runner(self, step: Kernel | None, frame: RuntimeParams) -> Callable[[], object]:
        if step and step not in self._planner.calls:
            return super().runner(step, frame)
        self._compiled_segments()  # One module for all kernels is quicker than one for each.
        _write_frame(self._frame_bytes, 0, *frame)
        job = Job([self._planner.calls[step]] if step else [], self._scratch, self._frame)
        return lambda: job.run()  # `job.run` alone would not keep the job alive.

    def run(self, inputs: Inputs, frame: RuntimeParams) -> bool:
        self.load(inputs, frame.rows, self._borrows if self._large_inputs else None)
        return self._run(frame)

    def _run(self, frame: RuntimeParams) -> bool:
        _write_frame(self._frame_bytes, 0, *frame)
        for segment in self._segments or self._compiled_segments():
            if isinstance(segment, Kernel):
                interpret(segment, self.memory, frame)
            elif not segment.run():
                return False
        return True

    def _borrows(self, name: str, given: NDArray[Any], buffer: Array) -> bool:
        """Has the kernels read a large input where it lies, if they can."""
        job, *others = self._compiled_segments()
        if name not in self._large_inputs or others or not isinstance(job, Job):
            return False
        address = given.ctypes.data
        is_readable = (
            given.dtype == buffer.dtype and given.flags.c_contiguous and given.flags.aligned
        )
        # A kernel may read a little past the end, which is safe only within the last page.
        borrows = is_readable and -(address + given.nbytes) % mmap.PAGESIZE >= SLACK
        distance = address - buffer.ctypes.data if borrows else 0
        job.move_input(name, distance - self._moved.get(name, 0))
        self._moved[name] = distance
        return borrows

    def _compiled_segments(self) -> list[Job | Kernel]:
        """One job, unless calls to Python cut it into several."""
        if not self._segments:
            segments: list[Job | Kernel] = []
            for _, group in groupby(self._work, type):
                items = list(group)
                calls = [item for item in items if isinstance(item, Call)]
                steps = [item for item in items if isinstance(item, Kernel)]
                segments += steps or [Job(calls, self._scratch, self._frame)]
            self._segments = segments
        return self._segments


def emit_llvm(schedule: Schedule, capacity: int, threads: int, target: Target | None = None) -> str:
    """The kernels of a schedule as LLVM IR, after the order in which they are called."""
    target = target or host_target()
    leaves = (x for step in schedule.kernels for x in step.reads if x.op == "array")
    shapes = {x.attrs["name"]: x.dims for x in leaves}
    shapes |= {name: x.dims for step in schedule.kernels for name, x in step.writes.items()}
    arrays = {name: aligned_zeros(dims, schedule.dtype) for name, dims in shapes.items()}
    planner = Planner(schedule, Memory(schedule, arrays, capacity), threads, target)
    calls = [item for item in _in_order(schedule, planner) if isinstance(item, Call)]
    placed = with_barriers(calls, planner.threads)
    recipes = named(call.recipe for _, call in placed)
    names = {recipe: name for name, recipe in recipes.items()}
    order = "".join(f"; {'barrier, ' * waits}{names[call.recipe]}\n" for waits, call in placed)
    kernels = {name: recipe.generate() for name, recipe in recipes.items()}
    return f"{order}\n{module_text(kernels, target)}"


def _in_order(schedule: Schedule, planner: Planner) -> list[Call | Kernel]:
    """A call for each step and for the guard. A step that calls Python stays as it is."""
    work = [planner.calls.get(step, step) for step in schedule.each_run]
    if schedule.guard is not None:
        guard = planner.guard(schedule.guard, schedule.results["loss"])
        work.insert(len(work) - len(schedule.update), guard)
    return work
