"""The Plan for a GPU: launches of fused kernels, and calls to cuBLAS. It needs no GPU itself."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from graphnet.codegen.cuda.outputs import nest_tasks
from graphnet.codegen.cuda.packing import Launch, Repeat, Work, pack
from graphnet.codegen.cuda.products import Gemm, as_gemm, suits_cublas
from graphnet.codegen.cuda.source import Source
from graphnet.codegen.cuda.step_tasks import gather_task, guard_task, params_task
from graphnet.codegen.cuda.task import Argument, Scratch, Task
from graphnet.ir import Loop, Tensor
from graphnet.schedule import Kernel, Schedule
from graphnet.schedule.hazards import Touch
from graphnet.schedule.memory import Block, Buffer, MemoryPlan, Space, plan_memory
from graphnet.schedule.nest import Nest
from graphnet.schedule.nest_builder import Pointer, nest_of
from graphnet.schedule.plan import Address, Interpreted, Plan

Launches = list[Launch]


class CudaPlan(Plan[Work, Launches]):
    """Each kernel of the schedule becomes some tasks, and at most one cuBLAS call."""

    def __init__(self, schedule: Schedule, memory: MemoryPlan):
        self._capacity = memory.capacity
        self._scratch_names = count()
        self._scratch_sizes: dict[str | int, int] = {}  # in elements
        super().__init__(schedule, memory)

    @property
    def has_products(self) -> bool:
        return any(isinstance(call, Gemm) for calls in self.calls.values() for call in calls)

    def buffer_of(self, argument: Argument) -> Buffer:
        if isinstance(argument, Pointer):
            return self.buffer(argument)
        assert isinstance(argument, Scratch)
        dtype, elements = self.schedule.dtype, self._scratch_sizes.get(argument.name, 1)
        return Buffer.whole(Space.WORK, argument.name, elements * dtype.itemsize, dtype)

    def resolved(self, argument: Argument) -> int | Address:
        """A task's argument as a number or an address, for the argument table."""
        if isinstance(argument, Scratch):
            return Address(self.buffer_of(argument).block)
        return self.address(argument) if isinstance(argument, Pointer) else argument

    def _lower(self, kernel: Kernel) -> list[Work]:
        nest, given = nest_of(kernel)
        calls: list[Work]
        if suits_cublas(nest, self._capacity):
            copies, gemm, rest, arguments = as_gemm(nest, given, self._capacity)
            before = [task for copy in copies for task in self._tasks(copy, arguments)]
            calls = [*before, gemm, *self._tasks(rest, arguments)]
        else:
            calls = [*self._tasks(nest, [*given])]
        for written in (x for call in calls for x in call.writes if isinstance(x, Scratch)):
            largest = self._scratch_sizes.get(written.name, 1)
            self._scratch_sizes[written.name] = max(written.size, largest)
        return calls

    def _loop(self, loop: Loop, body: list[Work]) -> list[Work]:
        reads = [argument for call in body for argument in call.reads]
        writes = [argument for call in body for argument in call.writes]
        return [Repeat(loop, pack(body, self._touches), reads, writes)]

    def _guard(self, guard: Tensor, loss: Tensor | None) -> Work:
        return guard_task(guard, loss)

    def _gather(self, tensor: Tensor, data: Block, dtype: np.dtype[Any]) -> Work:
        return gather_task(tensor, self.memory.buffers[tensor].dtype, data, dtype, self._capacity)

    def _arrange(self, calls: Sequence[Work], gathers: Sequence[Work] | None = None) -> Launches:
        launches = pack(calls, self._touches)
        if gathers is None:
            return launches
        # Every other task reads the step's parameters, so these need a launch of their own.
        return [*pack([params_task(), *gathers], self._touches), *launches]

    def _tasks(self, nest: Nest, arguments: list[Argument]) -> list[Task]:
        return nest_tasks(nest, arguments, self._capacity, self._new_scratch)

    def _new_scratch(self, size: int) -> Scratch:
        return Scratch(next(self._scratch_names), size)

    def _touches(self, call: Work) -> list[Touch]:
        reads = [Touch(self.buffer_of(x), writes=False) for x in call.reads]
        return reads + [Touch(self.buffer_of(x), writes=True) for x in call.writes]


def emit_cuda(schedule: Schedule, capacity: int) -> str:
    """A schedule's kernels as CUDA C, below a comment that lists the launches in order."""
    plan, source = CudaPlan(schedule, plan_memory(schedule, capacity)), Source(schedule.dtype)

    def listed(segment: Launches | Interpreted) -> str:
        if isinstance(segment, Interpreted):
            return "// a call to Python\n"
        return "".join(f"// {_describe(launch, source)}\n" for launch in segment)

    order = "".join(map(listed, plan.segments))
    if prepare := "".join(map(listed, plan.prepare)):
        order = f"// When the weights have changed:\n{prepare}// At each run:\n{order}"
    return f"{order}\n{source.text()}"


def _describe(launch: Launch, source: Source) -> str:
    if isinstance(launch, Repeat):
        body = "".join(f"\n//   {_describe(each, source)}" for each in launch.launches)
        return f"{launch.loop.length} times:{body}"
    if not isinstance(launch, Gemm):
        function = source.add(launch)
        return f"{function.name}, blocks: {function.blocks}"
    batch, m, n, k = (
        f"{size} * rows".removeprefix("1 * ") if at == launch.by_rows else size
        for at, size in enumerate(launch.sizes)
    )
    return f"cuBLAS, [{m}, {k}] @ [{k}, {n}], matrices: {batch}"
