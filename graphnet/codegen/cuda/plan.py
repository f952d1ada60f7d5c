"""Turns a schedule into launches and their source. It needs neither CuPy nor a GPU."""

from collections.abc import Iterable
from itertools import count, groupby

from graphnet.codegen.cuda.outputs import nest_tasks
from graphnet.codegen.cuda.packing import Region, pack
from graphnet.codegen.cuda.products import Gemm, divide, suits_cublas
from graphnet.codegen.cuda.source import GlobalFunction, Source
from graphnet.codegen.cuda.task import Argument, Scratch, Task, guard_task
from graphnet.schedule import Kernel, Schedule
from graphnet.schedule.memory import MemoryPlan, plan_memory
from graphnet.schedule.nest import Nest
from graphnet.schedule.nesting import Pointer, nest_of

Launch = GlobalFunction | Gemm
_Work = Task | Gemm


class Plan:
    """`segments` holds runs of launches, and between them the steps that call Python."""

    def __init__(self, schedule: Schedule, capacity: int, arena: MemoryPlan):
        self._capacity, self._arena = capacity, arena
        self._scratch_names = count()
        self.source = Source(schedule.dtype)
        self._work = {x: self._step_work(x) for x in schedule.each_run if not x.calls_host}

        stages: list[Kernel | list[_Work]] = [self._work.get(x, x) for x in schedule.each_run]
        if schedule.guard is not None:
            guard = guard_task(schedule.guard, schedule.results["loss"])
            stages.insert(len(stages) - len(schedule.update), [guard])
        self.segments: list[Kernel | list[Launch]] = []
        for _, group in groupby(stages, type):
            run = list(group)
            steps = [stage for stage in run if isinstance(stage, Kernel)]
            work = (item for stage in run if isinstance(stage, list) for item in stage)
            self.segments += steps or [self._launches(work, self.source)]

    def apart(self, source: Source) -> dict[Kernel, list[Launch]]:
        """Launches that run each step alone."""
        return {step: self._launches(work, source) for step, work in self._work.items()}

    def _launches(self, work: Iterable[_Work], source: Source) -> list[Launch]:
        return [x if isinstance(x, Gemm) else source.add(x) for x in pack(work, self._locate)]

    def _step_work(self, step: Kernel) -> list[_Work]:
        nest, given = nest_of(step)
        if not suits_cublas(nest, self._capacity):
            return self._tasks(nest, [*given])
        copies, gemm, rest, arguments = divide(nest, given, self._capacity)
        before = [task for copy in copies for task in self._tasks(copy, arguments)]
        return [*before, gemm, *self._tasks(rest, arguments)]

    def _tasks(self, nest: Nest, arguments: list[Argument]) -> list[_Work]:
        return [*nest_tasks(nest, arguments, self._capacity, self._new_scratch)]

    def _new_scratch(self, size: int) -> Scratch:
        return Scratch(next(self._scratch_names), size)

    def _locate(self, argument: Argument) -> Region:
        if isinstance(argument, Scratch):
            return Region(("scratch", argument.name))
        assert isinstance(argument, Pointer)
        buffer = argument.buffer
        if isinstance(buffer, str):
            return Region(("array", buffer))
        if (span := self._arena.spans.get(buffer)) is not None:
            return Region("arena", span.start, span.stop)
        return Region(("array", buffer.attrs["name"]) if buffer.op == "array" else buffer)


def emit_cuda(schedule: Schedule, capacity: int) -> str:
    """The kernels of a schedule as CUDA C, after the order in which they are launched."""
    plan = Plan(schedule, capacity, plan_memory(schedule, capacity))
    order: list[str] = []
    for segment in plan.segments:
        order += ["a call to Python"] if isinstance(segment, Kernel) else map(_describe, segment)
    return "".join(f"// {line}\n" for line in order) + f"\n{plan.source.text()}"


def _describe(launch: Launch) -> str:
    if isinstance(launch, GlobalFunction):
        return f"{launch.name}, blocks: {launch.blocks}"
    batch, lines, columns, depth = (
        f"{size} * rows".removeprefix("1 * ") if at == launch.by_rows else size
        for at, size in enumerate(launch.sizes)
    )
    return f"cuBLAS, [{lines}, {depth}] @ [{depth}, {columns}], matrices: {batch}"
