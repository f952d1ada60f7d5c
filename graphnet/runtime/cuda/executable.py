"""Runs a schedule on the GPU. All work goes to CuPy's current stream."""

from functools import cached_property
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.cuda.plan import Plan
from graphnet.codegen.cuda.records import BATCH, STATE
from graphnet.codegen.cuda.source import Source
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.cuda.device import device_memory
from graphnet.runtime.cuda.feeding import Feeder, Route, staged
from graphnet.runtime.cuda.launcher import Call, Launcher, Replay
from graphnet.runtime.executable import Executable, Inputs, Interpreter
from graphnet.runtime.interpreter import interpret
from graphnet.runtime.memory import Memory
from graphnet.schedule import Kernel, Phase, Schedule


@final
class CudaExecutable(Executable):
    def __init__(self, schedule: Schedule, memory: Memory, tf32: bool):
        super().__init__(schedule, memory)
        self._plan = Plan(schedule, memory.capacity, memory.plan)
        launches = [x for part in self._plan.segments if isinstance(part, list) for x in part]
        self._launcher = Launcher(memory, launches, tf32)
        self._feeders: dict[tuple[np.dtype[Any], ...], Feeder] = {}

    @device_memory()
    def refresh(self) -> None:
        super().refresh()

    @device_memory()
    def stage(self, data: Inputs) -> Inputs:
        return staged({name: data[name] for name in self._inputs}, self.memory)

    @device_memory()
    def run_batches(
        self, data: Inputs, order: NDArray[np.int64], frames: NDArray[np.void]
    ) -> NDArray[np.float64]:
        """Queues every step, and only then waits. After a refused step the rest change nothing."""
        step, *others = self._segments
        if others or isinstance(step, Kernel) or self.schedule.guard is None or len(frames) == 0:
            return super().run_batches(data, order, frames)
        cupy, rows = self.memory.xp, frames["rows"]
        data, order = {name: data[name] for name in self._inputs}, order[: rows.sum()]
        self._check_batches(data, order, rows)

        route = Route(data, order, rows, self.memory)
        records = np.zeros(len(frames), BATCH)
        records["frame"], records["start"] = frames, route.starts
        batches, order = cupy.asarray(records.view(np.int64)), cupy.asarray(route.order, np.int64)
        self._set_state(RuntimeParams(0, 0), batches.data.ptr, order.data.ptr)
        for stretch in route:
            feeder = self._feeder(step, stretch.data)
            feeder.aim_at(stretch.data)
            for count in rows[stretch.steps].tolist():
                feeder.step(count)
        losses: NDArray[np.float64] = batches.get().view(BATCH)["loss"]
        return losses[: self._state("made")]

    @device_memory()
    def run_kernel(self, step: Kernel, frame: RuntimeParams) -> None:
        if step in self._apart:
            self._set_state(frame)
            self._launcher.issue(self._apart[step], frame.rows)
        else:
            interpret(step, self.memory, frame)

    @device_memory()
    def _run(self, frame: RuntimeParams) -> bool:
        self._set_state(frame)
        for segment in self._segments:
            if isinstance(segment, Replay):
                segment(frame.rows)
            elif segment.phase is Phase.UPDATE and self._state("halted"):
                return False
            else:
                interpret(segment, self.memory, frame)
        return self.schedule.guard is None or not self._state("halted")

    @cached_property
    def _segments(self) -> list[Replay | Kernel]:
        launcher = self._launcher
        module = launcher.compile(self._plan.source)
        return [
            part if isinstance(part, Kernel) else Replay(launcher, launcher.bind(module, part))
            for part in self._plan.segments
        ]

    @cached_property
    def _apart(self) -> dict[Kernel, list[Call]]:
        source = Source(self.memory.dtype)
        launches = self._plan.apart(source)
        module = self._launcher.compile(source)
        return {step: self._launcher.bind(module, each) for step, each in launches.items()}

    def _feeder(self, step: Replay, data: Inputs) -> Feeder:
        types = tuple(array.dtype for array in data.values())
        if types not in self._feeders:
            self._feeders[types] = Feeder(self._launcher, step, self._inputs, data, self.memory)
        return self._feeders[types]

    def _set_state(self, frame: RuntimeParams, batches: int = 0, order: int = 0) -> None:
        state = np.array([(tuple(frame), 0, 0, batches, order)], STATE)
        self._launcher.state.set(state.view(np.int64))

    def _state(self, field: str) -> int:
        """Waits for the GPU."""
        return int(self._launcher.state.get().view(STATE)[field][0])


@final
class DeviceInterpreter(Interpreter):
    """Each CuPy call allocates its result, so memory can run out at any step."""

    @device_memory()
    def run_kernel(self, step: Kernel, frame: RuntimeParams) -> None:
        super().run_kernel(step, frame)
