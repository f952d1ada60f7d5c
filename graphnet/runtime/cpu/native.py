"""Binds the CPU's Plan to memory, and runs it as machine code."""

import mmap
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.llvm.calls import Call, Rounds
from graphnet.codegen.llvm.gemm.fixed import Survey
from graphnet.codegen.llvm.kernel import Setting
from graphnet.codegen.llvm.library import Foreign, Recipe
from graphnet.codegen.llvm.plan import CpuPlan, Weights
from graphnet.codegen.llvm.step_kernels import Gather
from graphnet.codegen.llvm.target import Target, host_target
from graphnet.ir import Array
from graphnet.ir.runtime_params import RUNTIME_PARAMS, RuntimeParams
from graphnet.runtime.cpu.job import Job
from graphnet.runtime.cpu.survey import survey
from graphnet.runtime.executable import NO_ROWS, GeneratedExecutable, Inputs, Order, Records
from graphnet.runtime.interpreter import interpret, interpret_all
from graphnet.runtime.memory import SLACK, Memory, aligned_zeros
from graphnet.schedule import Kernel, Schedule
from graphnet.schedule.memory import Block, Space
from graphnet.schedule.plan import ORDER, STEP_RECORD, STEP_WORDS, Interpreted, count_names

_write_params = struct.Struct(
    "".join(RUNTIME_PARAMS[name].char for name in RuntimeParams._fields)
).pack_into

_WORTH_BORROWING = 48 * 1024  # bytes; to copy a smaller input is faster than to find its address


@final
class NativeExecutable(GeneratedExecutable):
    """Runs a `CpuPlan`. Each of its segments becomes a `Job`, which is one native call."""

    def __init__(
        self, schedule: Schedule, memory: Memory, threads: int, target: Target | None = None
    ):
        super().__init__(schedule, memory)
        self._threads, self._target = threads, target or host_target()
        self._count_names = count_names(schedule)
        words = np.zeros(STEP_WORDS + len(self._count_names), np.int64)
        self._step = words[:STEP_WORDS].view(STEP_RECORD)
        self._step_bytes, self._counts = words.view(np.uint8).data, words[STEP_WORDS:]
        self._written: RuntimeParams | None = None  # what the step's record holds
        blocks = {name: memory.plan.buffers[x].block for name, x in self._inputs.items()}
        self._large_inputs = {
            name: (block, memory.address(block))
            for name, block in blocks.items()
            if block.size >= _WORTH_BORROWING
        }
        self._preparing: list[Job | Interpreted]
        self._segments: list[Job | Interpreted]
        self._only_job: Job | None  # the one segment, if it needs nothing but its parameters
        key = "plan", schedule, memory.capacity, threads, self._target
        self._shared_plan = memory.prepared.entry(key, lambda: self._new_plan({}))
        self._bind(self._shared_plan.value)

    def run(self, inputs: Inputs, params: RuntimeParams) -> bool:
        self.load(inputs, params.rows, self._borrows if self._large_inputs else None)
        if job := self._only_job:  # `_run`, inlined: a tiny model would notice the calls.
            if params is not self._written:
                self._written = None  # Ctrl-C may come between the next two lines.
                _write_params(self._step_bytes, 0, *params)
                self._written = params
            return job.run() > 0
        return self._run(params)

    def run_kernel(self, kernel: Kernel, params: RuntimeParams) -> None:
        memory = self.memory
        if kernel not in self.plan.calls:
            interpret(kernel, memory, params)
            return
        for tensor in kernel.reads:  # The caller may have written to the first thread's replica.
            for replica in self.plan.replicas.get(tensor, ()):
                memory.elements(replica)[...] = memory.buffer(tensor).reshape(-1)
        self._run_segments([self._job_alone(self.plan.alone(kernel))], params)

    def runner(self, kernel: Kernel | None, params: RuntimeParams) -> Callable[[], object]:
        if kernel and kernel not in self.plan.calls:
            return super().runner(kernel, params)
        self._keep_prepared()
        self._run_segments([], params)  # only to set the step's record
        job = self._job_alone(self.plan.alone(kernel, all_iterations=True))
        return lambda: job.run()  # `job.run` alone would not keep the job alive.

    def prepared_plan(self, target: Target, shared_bytes: int) -> CpuPlan:
        """The Plan for one thread of any processor, with its prepared blocks filled in `memory`."""
        self._run_prepare_phase()
        plan = CpuPlan(
            self.schedule, self.memory.plan, 1, target, self._surveys(target), shared_bytes
        )
        here = Setting(self._target, self.schedule.dtype.itemsize, team=1)
        packers = {
            block: replace(call, recipe=Recipe(Foreign(call.recipe), here))
            for block, call in plan.packings.items()
        }
        self._fill(packers, self.memory.prepared.version)
        return plan

    def _run(self, params: RuntimeParams) -> bool:
        return self._run_segments(self._segments or self._bound_segments(), params)

    def _run_segments(self, segments: Sequence[Job | Interpreted], params: RuntimeParams) -> bool:
        self._written = None
        _write_params(self._step_bytes, 0, *params)
        if self._count_names:
            self._counts[:] = [self.memory.counts.get(name, 0) for name in self._count_names]
        for segment in segments:
            if isinstance(segment, Interpreted):
                interpret_all(segment.kernels, self.memory, params)
            elif not segment.run():
                return False
        return True

    def _compile(self, data: Inputs | None) -> object:
        return self._bound_segments() if data is None else self._gathering_job(data)

    def _gathering_job(self, data: Inputs) -> Job:
        dtypes = {name: array.dtype for name, array in data.items()}
        if (key := tuple(dtypes.values())) not in self._gathering:
            self._gathering[key] = self._job(self.plan.gathering(dtypes))
        return self._gathering[key]

    def _staged(self, data: Inputs) -> Inputs:
        return {name: self._readable(name, data[name]) for name in self._inputs}

    def _run_steps(self, data: Inputs, order: Order, steps: Records) -> NDArray[np.float64]:
        data, order = self._staged(data), np.ascontiguousarray(order, np.int64)
        job = self._gathering_job(data)
        for name, array in data.items():
            job.arguments.move(Block(Space.DATA, name), array.ctypes.data)
        job.arguments.move(ORDER, order.ctypes.data)
        job.set_steps(steps)
        losses: NDArray[np.float64] = steps["loss"][: job.run()]
        return losses

    def _run_prepare_phase(self) -> None:
        self._preparing = self._preparing or self._jobs(self.plan.prepare)
        self._run_segments(self._preparing, NO_ROWS)

    def _pack_weights(self, version: int) -> None:
        """Weights that have changed, as by pruning, may call for other kernels."""
        shared, memory = self._shared_plan, self.memory
        if shared.version != version:
            if (surveys := self._surveys(self._target)) != shared.value.surveys:
                shared.value = self._new_plan(surveys)
            shared.version = version
        if shared.value is not self.plan:
            for block in self.plan.packings.keys() - shared.value.packings.keys():
                memory.release(block)
            self._bind(shared.value)
        self._fill(self.plan.packings, version)

    def _fill(self, packings: Mapping[Block, Call], version: int) -> None:
        stale = [block for block in packings if self.memory.shared(block).version != version]
        if stale:
            # Kept, so that its kernels stay loaded for the next change.
            self._packing = self._job([[packings[block] for block in stale]])
            self._packing.run()
        for block in stale:
            self.memory.shared(block).version = version

    def _surveys(self, target: Target) -> dict[Weights, Survey]:
        found = {}
        for weights in self.plan.weights:
            pointer, matrix = weights
            values = self.memory.elements(self.plan.buffer(pointer))[pointer.offset :]
            if result := survey(values, matrix, target):
                found[weights] = result
        return found

    def _new_plan(self, surveys: dict[Weights, Survey]) -> CpuPlan:
        return CpuPlan(self.schedule, self.memory.plan, self._threads, self._target, surveys)

    def _bind(self, plan: CpuPlan) -> None:
        """Jobs are made on first use, so that only the kernels that run are compiled."""
        self._preparing, self._segments, self._only_job = [], [], None
        self._gathering: dict[tuple[np.dtype[Any], ...], Job] = {}  # by the types of the data
        self._scratch = aligned_zeros((plan.threads, plan.scratch_size), np.uint8)
        self.plan = plan  # last, so that an interrupted binding is made again

    def _bound_segments(self) -> list[Job | Interpreted]:
        """One job, unless calls to Python cut it into several."""
        if not self._segments:
            self._segments = self._jobs(self.plan.segments)
            match self._segments:
                case [Job() as job] if not self._count_names:
                    self._only_job = job
        return self._segments

    def _jobs(self, segments: Sequence[Rounds | Interpreted]) -> list[Job | Interpreted]:
        return [x if isinstance(x, Interpreted) else self._job(x) for x in segments]

    def _job_alone(self, rounds: Rounds) -> Job:
        self._bound_segments()  # It keeps all the kernels loaded, from one such job to the next.
        return self._job(rounds)

    def _job(self, rounds: Rounds) -> Job:
        return Job(rounds, self.memory, self._scratch, self._step)

    def _readable(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        own_type = self.memory.plan.buffers[self._inputs[name]].dtype
        dtype = array.dtype if Gather.can_read(array.dtype) else own_type
        return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])

    def _borrows(self, name: str, given: NDArray[Any], buffer: Array) -> bool:
        """Has the kernels read a large input where it lies, if they can."""
        self._bound_segments()
        if name not in self._large_inputs or not (job := self._only_job):
            return False
        address, (block, own_address) = given.ctypes.data, self._large_inputs[name]
        is_readable = (
            given.dtype == buffer.dtype and given.flags.c_contiguous and given.flags.aligned
        )
        # A kernel may read a little past the end, which is safe only within the last page.
        borrows = is_readable and -(address + given.nbytes) % mmap.PAGESIZE >= SLACK
        job.arguments.move(block, address if borrows else own_address)
        return borrows
