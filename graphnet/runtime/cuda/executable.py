"""Binds the GPU's Plan to device memory, and runs it. All work goes to CuPy's current stream."""

from collections.abc import Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.cuda.plan import CudaPlan, Launches
from graphnet.codegen.cuda.records import STATE
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.cuda.feeding import Chunks, device_type, staged
from graphnet.runtime.cuda.launcher import Launcher, Replay
from graphnet.runtime.executable import (
    NO_ROWS,
    GeneratedExecutable,
    Inputs,
    Interpreter,
    Order,
    Records,
)
from graphnet.runtime.gpu import device_memory
from graphnet.runtime.interpreter import interpret, interpret_all
from graphnet.runtime.memory import Memory
from graphnet.schedule import Kernel, Phase, Schedule
from graphnet.schedule.memory import Block, Space
from graphnet.schedule.plan import ORDER, STEP_RECORD, Interpreted


@final
class CudaExecutable(GeneratedExecutable):
    """Runs a `CudaPlan`. Segments are bound on first use, so only those that run are compiled."""

    def __init__(self, schedule: Schedule, memory: Memory, tf32: bool):
        super().__init__(schedule, memory)
        key = "plan", schedule, memory.capacity
        self._shared_plan = memory.prepared.entry(key, lambda: CudaPlan(schedule, memory.plan))
        self.plan = self._shared_plan.value
        self._launcher = Launcher(self.plan, memory, tf32)
        self._input_types = {k: memory.plan.buffers[x].dtype for k, x in self._inputs.items()}
        self._preparing: list[Replay | Interpreted] = []
        self._segments: list[Replay | Interpreted] = []
        self._alone: dict[Kernel, Replay] = {}
        self._gathering: dict[tuple[np.dtype[Any], ...], Replay] = {}  # by the types of the data

    @device_memory()
    def _staged(self, data: Inputs) -> Inputs:
        return staged({name: data[name] for name in self._inputs}, self._input_types)

    @device_memory()
    def run_kernel(self, kernel: Kernel, params: RuntimeParams) -> None:
        plan = self.plan
        if kernel not in plan.calls:
            interpret(kernel, self.memory, params)
            return
        if not self._alone:
            replays = self._launcher.bind([plan.alone(each) for each in plan.calls])
            self._alone = dict(zip(plan.calls, replays, strict=True))
        self._set_state(params)
        self._alone[kernel].issue(params.rows)

    @device_memory()
    def _run(self, params: RuntimeParams) -> bool:
        self._run_segments(self._bound_segments(), params)
        return self.schedule.guard is None or not self._state("halted")

    @device_memory()
    def _run_prepare_phase(self) -> None:
        self._preparing = self._preparing or self._bound(self.plan.prepare)
        self._run_segments(self._preparing, NO_ROWS)
        # Other executables may read these values from other streams.
        self.memory.xp.cuda.get_current_stream().synchronize()

    def _run_segments(
        self, segments: Sequence[Replay | Interpreted], params: RuntimeParams
    ) -> None:
        self._set_state(params)
        for segment in segments:
            if isinstance(segment, Replay):
                segment(params.rows)
            elif segment.kernels[0].phase is Phase.UPDATE and self._state("halted"):
                return
            else:
                interpret_all(segment.kernels, self.memory, params)

    @device_memory()
    def _run_steps(self, data: Inputs, order: Order, steps: Records) -> NDArray[np.float64]:
        """Queues every step, and only then waits. After a failed guard, the rest change nothing."""
        cupy, rows = self.memory.xp, steps["rows"]
        chunks = Chunks(data, order, rows, self._input_types)
        steps["start"] = chunks.starts
        records, order = cupy.asarray(steps.view(np.int64)), cupy.asarray(chunks.order, np.int64)
        self._set_state(NO_ROWS, records.data.ptr)
        for chunk in chunks:
            step = self._gathering_step(chunk.data)
            step.set_data({ORDER: order} | {Block(Space.DATA, k): x for k, x in chunk.data.items()})
            for count in rows[chunk.steps].tolist():
                step(count)
        losses: NDArray[np.float64] = records.get().view(STEP_RECORD)["loss"]
        if (made := self._state("made")) < len(steps):
            # Later steps ran with their own sizes. This restores the failed step's results.
            step(int(rows[made]))
        return losses[:made]

    @device_memory()
    def _compile(self, data: Inputs | None) -> object:
        return self._bound_segments() if data is None else self._gathering_step(data)

    def _bound_segments(self) -> list[Replay | Interpreted]:
        self._segments = self._segments or self._bound(self.plan.segments)
        return self._segments

    def _gathering_step(self, data: Inputs) -> Replay:
        dtypes = {name: device_type(x, self._input_types[name]) for name, x in data.items()}
        if (key := tuple(dtypes.values())) not in self._gathering:
            [self._gathering[key]] = self._launcher.bind([self.plan.gathering(dtypes)])
        return self._gathering[key]

    def _bound(self, segments: Sequence[Launches | Interpreted]) -> list[Replay | Interpreted]:
        replays = iter(self._launcher.bind([x for x in segments if not isinstance(x, Interpreted)]))
        return [x if isinstance(x, Interpreted) else next(replays) for x in segments]

    def _set_state(self, params: RuntimeParams, steps: int = 0) -> None:
        state = np.array([(tuple(params), 0, 0, steps)], STATE)
        self._launcher.state.set(state.view(np.int64))

    def _state(self, field: str) -> int:
        """Waits for the GPU, and reads one field of the kernels' state."""
        return int(self._launcher.state.get().view(STATE)[field][0])


@final
class DeviceInterpreter(Interpreter):
    """The interpreter on a GPU, where each CuPy call allocates and so may run out of memory."""

    @device_memory()
    def run_kernel(self, kernel: Kernel, params: RuntimeParams) -> None:
        super().run_kernel(kernel, params)

    @device_memory()
    def _run(self, params: RuntimeParams) -> bool:
        return super()._run(params)

    @device_memory()
    def _run_prepare_phase(self) -> None:
        super()._run_prepare_phase()
