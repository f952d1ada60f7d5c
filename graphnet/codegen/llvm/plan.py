"""The Plan for the CPU: chooses each kernel's code, and how the threads divide it.

Threads divide a kernel that has rows or is large. Each of them repeats a small kernel for itself,
which costs less than a barrier and a trip to another core's cache.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from graphnet.codegen.llvm.accumulators import long_sum_sizes
from graphnet.codegen.llvm.arguments import Arguments, Operand, Partition
from graphnet.codegen.llvm.attention import Attention, rounds_attention
from graphnet.codegen.llvm.calls import Call, Rounds, in_rounds, repeated
from graphnet.codegen.llvm.gemm import (
    Dense,
    FixedSide,
    ProductPlan,
    Sparse,
    Winograd,
    m_axes,
    plan_product,
    splits_k,
)
from graphnet.codegen.llvm.gemm.fixed import SHARED_BYTES, Matrix, Survey
from graphnet.codegen.llvm.kernel import Setting
from graphnet.codegen.llvm.library import Recipe, named
from graphnet.codegen.llvm.loops import Loops
from graphnet.codegen.llvm.module import module_text
from graphnet.codegen.llvm.partials import merging_nest, split_product
from graphnet.codegen.llvm.step_kernels import Gather, Guard
from graphnet.codegen.llvm.target import Target, host_target
from graphnet.codegen.long_sums import with_long_sums_marked
from graphnet.collector import collector_paused
from graphnet.ir import Loop, Tensor
from graphnet.schedule import Kernel, Phase, Schedule
from graphnet.schedule.attention import attention_nest_of, lengths_of, term_count
from graphnet.schedule.hazards import Touch
from graphnet.schedule.memory import Block, Buffer, MemoryPlan, Space, plan_memory
from graphnet.schedule.nest import Nest, Output
from graphnet.schedule.nest_builder import Pointer, nest_of
from graphnet.schedule.plan import FIRST_TOKEN, ORDER, Address, Interpreted, Plan, count_names
from graphnet.schedule.work import work_of

# Work is counted in scalar instructions.
# The least work in a program that repays waking one more thread, and its barriers.
WORK_PER_THREAD = 300_000
WORK_TO_SHARE = 30_000  # The least work for which threads divide a kernel that has no rows.
# Barriers grow with the kernels, and each wastes more work on wider vectors. Past this product of
# kernels and lanes, a thread needs more than WORK_PER_THREAD.
_KERNEL_LANES = 160
# An embedding's gradient with more values than this may be left to one thread.
_LARGE_TABLE = 2**20

_Argument = Operand | int


class Weights(NamedTuple):
    """The right side of a product, which stays the same from run to run."""

    start: Pointer
    matrix: Matrix


class CpuPlan(Plan[Call, Rounds]):
    """The kernel calls that run a schedule on the CPU.

    `surveys` describes those weights whose values may allow a faster kernel.
    """

    @collector_paused()
    def __init__(
        self,
        schedule: Schedule,
        memory: MemoryPlan,
        threads: int,
        target: Target,
        surveys: Mapping[Weights, Survey] | None = None,
        shared_bytes: int = SHARED_BYTES,
    ):
        self._shared_bytes = shared_bytes
        self._dtype = schedule.dtype
        # Kernels refer to a count by number, so that their code does not depend on its name.
        self._counts = {name: str(number) for number, name in enumerate(count_names(schedule))}
        self._counts["rows"] = "rows"
        self._capacities = {
            number: schedule.capacity_of(name, memory.capacity)
            for name, number in self._counts.items()
        }
        swept = (x for x in schedule.kernels if not (x.calls_host or x.attends))
        self._nests = {kernel: self._nest_of(kernel) for kernel in swept}
        self._loop_stores = {(x.loop, y) for x in self._nests if x.loop for y in x.stores}
        each_run = [kernel for kernel in self._nests if kernel.phase is not Phase.PREPARE]
        work = sum(
            self._work(self._nests[x][0]) * (x.loop.length if x.loop else 1) for x in each_run
        )
        attentions = (kernel.tensors[0] for kernel in schedule.kernels if kernel.attends)
        work += sum(map(term_count, attentions)) * memory.capacity // 2
        lanes = target.vector_bytes // self._dtype.itemsize
        work = int(work / max(1, len(each_run) * lanes / _KERNEL_LANES))
        self.threads = max(1, min(threads, work // WORK_PER_THREAD))
        self._setting = Setting(target, self._dtype.itemsize, self.threads)
        self._arguments = Arguments(memory, self.threads)
        self.replicas = self._arguments.replicas
        self.surveys = surveys or {}
        self.weights: set[Weights] = set()
        self.packings: dict[Block, Call] = {}  # Each call fills its block, after `prepare`.
        self.scratch_size = 0  # the bytes that each thread needs
        super().__init__(schedule, memory)

    def _nest_of(self, kernel: Kernel) -> tuple[Nest, Sequence[_Argument]]:
        nest, arguments = nest_of(kernel)
        return nest._replace(lead=self._counts[nest.lead]), arguments

    def _lower(self, kernel: Kernel) -> list[Call]:
        if kernel.attends:
            return [self._attention_call(kernel)]
        nest, arguments = self._nests[kernel]
        if kernel.loop and nest.product:
            return self._looped_product_calls(
                self._with_long_sums_marked(nest), arguments, kernel.loop
            )
        # Executables with any number of threads share what is prepared, so one thread makes it.
        is_serial = kernel.is_serial or kernel.phase is Phase.PREPARE
        return [self._nest_call(nest, arguments, is_serial, is_looped=bool(kernel.loop))]

    def _loop(self, loop: Loop, body: list[Call]) -> list[Call]:
        inside = [call for call in body if not call.is_invariant]
        assert all(call.team == self.threads and not call.followers for call in inside)
        count = loop.count and self._counts[loop.count]
        before = [call for call in body if call.is_invariant]
        return [*before, repeated(inside, loop.length, count, loop.reverse)]

    def _guard(self, guard: Tensor, loss: Tensor | None) -> Call:
        call = Call(Recipe(Guard(records_loss=loss is not None), self._setting), self.threads)
        for tensor in [guard] if loss is None else [guard, loss]:
            self._arguments.give(call, Pointer(tensor), Partition.ANY, writes=False)
        return call

    def _gather(self, tensor: Tensor, data: Block, dtype: np.dtype[Any]) -> Call:
        lead = tensor.lead or "rows"
        counts = self._counts[lead], self._counts.get(FIRST_TOKEN + lead)
        gather = Gather(dtype, self.memory.buffers[tensor].dtype, tensor.row_size, *counts)
        call = Call(Recipe(gather, self._setting), self.threads)
        self._arguments.give(call, Pointer(tensor), Partition.BY_ROWS, writes=True)
        call.arguments += Address(data), Address(ORDER)
        return call

    def _arrange(self, calls: Sequence[Call], gathers: Sequence[Call] | None = None) -> Rounds:
        return in_rounds([*(gathers or ()), *calls], self.threads)

    def _attention_call(self, kernel: Kernel) -> Call:
        may_round = rounds_attention(self._setting.target, self._dtype)
        nest, arguments = attention_nest_of(kernel, may_round)
        attention, (_, keys) = Attention(nest), lengths_of(kernel.tensors[0])
        scratch = attention.scratch_size(keys) * self._setting.itemsize
        self.scratch_size = max(self.scratch_size, scratch)
        call = Call(Recipe(attention, self._setting), self.threads)
        for x in arguments:
            if isinstance(x, int):
                call.arguments.append(x)
            else:
                self._arguments.give(call, x, Partition.ANY, writes=x.buffer in kernel.outputs)
        return call

    def _nest_call(
        self,
        nest: Nest,
        arguments: Sequence[_Argument],
        is_serial: bool = False,
        is_looped: bool = False,
    ) -> Call:
        partition = Partition.FIRST if is_serial else self._partition(nest, arguments)
        setting = self._setting if partition is Partition.ANY else self._setting._replace(team=1)
        nest = self._with_long_sums_marked(nest)
        if nest.product is None:
            has_few_rows = not setting.shares_evenly(self._capacities[nest.lead])
            is_large = self._work(nest) >= WORK_TO_SHARE * self._capacities[nest.lead]
            loops = Loops.of(nest, cuts_rows=has_few_rows and is_large and not is_looped)
            call = self._call(loops, setting, partition, arguments)
            call.arguments += nest.extents if loops.takes_length else ()
            return call
        capacity = self._capacities[nest.lead]
        fixed = None if is_serial else self._fixed_side(nest, arguments)
        if partition is Partition.ANY and not fixed and splits_k(nest, setting, capacity):
            return self._split_product_call(nest, arguments)
        plan = plan_product(nest, setting, capacity, fixed, split_k=False)
        call = self._call(plan, setting, partition, arguments)
        self._pack_ahead(call, plan, fixed, arguments)
        return call

    def _looped_product_calls(
        self, nest: Nest, arguments: Sequence[_Argument], loop: Loop
    ) -> list[Call]:
        """The calls for a product inside a loop, where each thread multiplies its own rows.

        If the loop does not change B, a call before the loop packs it.
        """
        right, fixed = _right_side(nest, arguments), self._fixed_side(nest, arguments)
        is_invariant = right and not right.stride and (loop, right.buffer) not in self._loop_stores
        if is_invariant and not fixed:
            fixed = FixedSide(matrix := Matrix.right_of(nest), Survey(matrix.size))
        own_rows = ceil(self._capacities[nest.lead] / self.threads)
        plan = plan_product(nest, self._setting._replace(team=1), own_rows, fixed, split_k=False)
        plan = replace(plan, division=plan.division._replace(by_rows=True))
        call = self._call(plan, self._setting, Partition.BY_ROWS, arguments)
        return [*self._pack_ahead(call, plan, fixed, arguments), call]

    def _pack_ahead(
        self, call: Call, plan: ProductPlan, fixed: FixedSide | None, arguments: Sequence[_Argument]
    ) -> list[Call]:
        """Gives `call` its packed B, and returns the call that packs it if every run must do so.

        Fixed weights are packed once, for all the plans that want them in that form.
        """
        right = _right_side(plan.nest, arguments)
        if not (fixed and right and isinstance(plan, Dense | Sparse | Winograd)):
            return []
        packing = plan.packing(fixed, self._setting)
        *starts, size = packing.bounds(self._setting)
        team = self.threads if packing.is_parallel else 1
        packer = Call(Recipe(packing, self._setting._replace(team=team)), team, is_invariant=True)
        self._arguments.give(packer, right, Partition.ANY, writes=False)
        if is_fixed := right.buffer in self.schedule.fixed:
            block = Block(Space.PREPARED, (self.address(right), packing), size)
            self.packings[block] = packer
            # The call now needs only the packed copy, so a native library holds no other.
            source = plan.nest.sides[1].argument or 0
            if sum(access.argument == source for access in plan.nest.accesses) == 1:
                call.arguments[source] = 0
        else:
            block = self._arguments.new_block(size)
        for each in (packer, call):
            each.arguments += (Address(block, start) for start in starts)
            if not is_fixed:
                each.touches.append(Touch(Buffer.whole(*block, self._dtype), each is packer))
        return [] if is_fixed else [packer]

    def _split_product_call(self, nest: Nest, arguments: Sequence[_Argument]) -> Call:
        """Each thread sums a part of K, and a follower adds the parts and does the rest."""
        product, rest = split_product(nest, self.threads)
        capacity = self._capacities[nest.lead]
        plan = plan_product(product, self._setting, capacity, None, split_k=True)
        call = self._call(plan, self._setting, Partition.ANY, arguments)
        size = prod(nest.extents) * (capacity if nest.batched else 1)
        partials = self._arguments.give_partials(call, size, self._dtype, may_reuse=True)
        call.followers.append(self._nest_call(rest, [*arguments, *partials]))
        return call

    def _with_long_sums_marked(self, nest: Nest) -> Nest:
        if self._setting.itemsize > 4:
            return nest
        return with_long_sums_marked(nest, self._capacities[nest.lead], self._setting.lanes)

    def _partition(self, nest: Nest, arguments: Sequence[_Argument]) -> Partition:
        largest = max((x.row_size for x in nest.accumulators if not x.batched), default=0)
        if largest > max(self._work(nest), _LARGE_TABLE):
            return Partition.FIRST  # To clear and merge a copy for each thread would cost more.
        if nest.batched or self._work(nest) >= WORK_TO_SHARE:
            return Partition.ANY
        targets = (arguments[output.access.argument or 0] for output in nest.outputs)
        # Other kernels write the other parts of an `empty`, so a replica would lack those.
        is_repeatable = all(
            isinstance(x, Pointer) and isinstance(x.buffer, Tensor) and x.buffer.op != "empty"
            for x in targets
        )
        return Partition.REPLICATED if is_repeatable and not nest.product else Partition.FIRST

    def _fixed_side(self, nest: Nest, arguments: Sequence[_Argument]) -> FixedSide | None:
        right = _right_side(nest, arguments)
        if right is None or right.stride or right.buffer not in self.schedule.fixed:
            return None
        weights = Weights(right, Matrix.right_of(nest))
        self.weights.add(weights)
        survey = self.surveys.get(weights, Survey(weights.matrix.size))
        return FixedSide(weights.matrix, survey, self._shared_bytes)

    def _call(
        self,
        plan: Loops | ProductPlan,
        setting: Setting,
        partition: Partition,
        arguments: Sequence[_Argument],
    ) -> Call:
        by_rows = plan.by_rows if isinstance(plan, Loops) else plan.division.by_rows
        if by_rows and partition is not Partition.FIRST:
            partition = Partition.BY_ROWS
        sizes = *plan.sizes, *long_sum_sizes(plan.nest)
        scratch = sum(map(setting.padded, sizes)) * setting.itemsize
        self.scratch_size = max(self.scratch_size, scratch)
        used = {access.argument for access in plan.nest.accesses}
        outputs = {output.access.argument: output for output in plan.nest.outputs}
        call = Call(Recipe(plan, setting), 1 if partition is Partition.FIRST else self.threads)
        for number, argument in enumerate(arguments):
            if isinstance(argument, int) or number not in used:
                call.arguments.append(argument if isinstance(argument, int) else 0)
                continue
            output = outputs.get(number)
            if output and output.combine != "store" and not output.batched and setting.team > 1:
                self._give_partial_sums(call, output, argument)
            else:
                self._arguments.give(call, argument, partition, writes=output is not None)
        return call

    def _give_partial_sums(self, call: Call, output: Output, result: Operand) -> None:
        """Each thread gets an accumulator of its own, and `call` a follower that merges them."""
        dtype = (result if isinstance(result, Buffer) else self.buffer(result)).dtype
        partials = self._arguments.give_partials(call, output.row_size, dtype)
        merge = merging_nest(output, self.threads)
        call.followers.append(self._nest_call(merge, [result, *partials]))

    def _work(self, nest: Nest) -> int:
        return sum(work_of(nest, self._capacities[nest.lead]))


def _right_side(nest: Nest, arguments: Sequence[_Argument]) -> Pointer | None:
    """The start of B, if it can be packed ahead. A stack can be only in int8 or bfloat16."""
    assert nest.product is not None
    right = arguments[nest.sides[1].argument or 0]
    axes = m_axes(nest)
    can_stack = nest.product.precision != "float" and (0 in axes or not nest.batched)
    is_packable = can_stack or len(axes) == len(nest.extents) - 1
    return right if isinstance(right, Pointer) and is_packable else None


def emit_llvm(schedule: Schedule, capacity: int, threads: int, target: Target | None = None) -> str:
    """The kernels of a schedule as LLVM IR, after the order in which they are called."""
    target = target or host_target()
    plan = CpuPlan(schedule, plan_memory(schedule, capacity), threads, target)
    packing = [[list(plan.packings.values())]] if plan.packings else []
    segments = [x for x in (*plan.segments, *plan.prepare, *packing) if isinstance(x, list)]
    recipes = named(
        x for rounds in segments for calls in rounds for call in calls for x in call.recipes
    )
    names = {recipe: name for name, recipe in recipes.items()}

    def line(call: Call) -> str:
        name, *body = (names[recipe] for recipe in call.recipes)
        return f"; {name}: {', '.join(body)}\n" if body else f"; {name}\n"

    def listed(segment: Rounds | Interpreted) -> str:
        if isinstance(segment, Interpreted):
            return "; a call to Python\n"
        rounds = ("".join(map(line, calls)) for calls in segment)
        return "; barrier\n".join(rounds)

    order = "".join(map(listed, plan.segments))
    if prepare := "".join(map(listed, (*plan.prepare, *packing))):
        order = f"; When the weights have changed:\n{prepare}; At each run:\n{order}"
    kernels = {name: recipe.generate() for name, recipe in recipes.items()}
    return f"{order}\n{module_text(kernels, target)}"
