"""Turns steps into kernel calls, and decides how the threads run each.

Threads divide a step that has rows or is large. Each of them repeats a small step for itself,
which costs less than a barrier and a trip to another core's cache.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.llvm.gemm import (
    Dense,
    FixedSide,
    ProductPlan,
    Sparse,
    m_axes,
    plan_product,
    splits_k,
)
from graphnet.codegen.llvm.kernel import Setting
from graphnet.codegen.llvm.library import Recipe
from graphnet.codegen.llvm.loops import Loops
from graphnet.codegen.llvm.partials import merging_nest, split_product
from graphnet.codegen.llvm.service import Gather, Guard
from graphnet.codegen.llvm.target import Target
from graphnet.ir import Tensor
from graphnet.ir.collector import collector_paused
from graphnet.runtime.cpu.barriers import Call
from graphnet.runtime.cpu.places import Buffer, Partition, Places
from graphnet.runtime.memory import Memory
from graphnet.schedule import Schedule
from graphnet.schedule.nest import Nest, Output
from graphnet.schedule.nesting import Pointer, nest_of

# Work is counted in scalar instructions; a product's multiply-add costs about half of one.
WORK_A_THREAD = 300_000  # in a whole program, to pay for waking it and for the barriers
WORK_TO_SHARE = 30_000  # in a step that has no rows
_STEP_LANES = 160  # More steps meet more often, and wider vectors do more in the time of a meeting.
_WEIGHT_FETCH = 3  # what it costs to bring a weight from memory

_Argument = Pointer | int | NDArray[Any]


class Planner:
    """Its calls hold addresses, so it keeps alive what they point to."""

    @collector_paused()
    def __init__(self, schedule: Schedule, memory: Memory, threads: int, target: Target):
        self._capacity, self._fixed = memory.capacity, schedule.fixed
        nests = {step: nest_of(step) for step in schedule.each_run if not step.calls_host}
        work = sum(self._work(nest) for nest, _ in nests.values())
        lanes = target.vector_bytes // memory.dtype.itemsize
        overhead = max(1, len(nests) * lanes / _STEP_LANES)
        self.threads = max(1, min(threads, int(work / overhead) // WORK_A_THREAD))
        self._setting = Setting(target, memory.dtype.itemsize, self.threads)
        self._places = Places(memory, self.threads)
        self._rearranged: list[tuple[Dense | Sparse, Setting, FixedSide]] = []
        self.scratch_size = 0  # the elements that each thread needs
        self.calls = {step: self._step_call(*nest) for step, nest in nests.items()}

    def rearrange(self) -> bool:
        """Follows a change in fixed weights. False if they now call for other kernels."""
        for plan, setting, fixed in self._rearranged:
            if plan_product(plan.nest, setting, self._capacity, fixed, False) != plan:
                return False
            plan.rearranged(fixed, setting)
        return True

    def guard(self, guard: Tensor, loss: Tensor) -> Call:
        call = Call(Recipe(Guard(), self._setting), self.threads)
        for tensor in (guard, loss):
            self._places.give(call, tensor, Partition.ANY, writes=False)
        return call

    def gather(self, tensor: Tensor, data: NDArray[Any]) -> Call:
        call = Call(Recipe(Gather(data.dtype, tensor.row_size), self._setting), self.threads)
        self._places.give(call, tensor, Partition.BY_ROWS, writes=True)
        call.arguments.append(data.ctypes.data)
        return call

    def spread(self, tensor: Tensor) -> None:
        self._places.spread(tensor)

    def _step_call(self, nest: Nest, arguments: Sequence[_Argument]) -> Call:
        crew, capacity = self._crew(nest, arguments), self._capacity
        setting = self._setting if crew is Partition.ANY else self._setting._replace(team=1)
        if nest.product is None:
            loops = Loops.of(nest)
            call = self._call(
                loops, setting, Partition.BY_ROWS if nest.batched else crew, arguments
            )
            call.arguments += nest.extents if loops.takes_length else ()
            return call
        fixed = self._fixed_side(nest, arguments)
        if crew is Partition.ANY and not fixed and splits_k(nest, setting, capacity):
            return self._split_product_call(nest, arguments)
        plan = plan_product(nest, setting, capacity, fixed, split_k=False)
        call = self._product_call(plan, setting, crew, arguments)
        if fixed and isinstance(plan, Dense | Sparse):
            call.arguments += (array.ctypes.data for array in plan.rearranged(fixed, setting))
            self._rearranged.append((plan, setting, fixed))
        return call

    def _split_product_call(self, nest: Nest, arguments: Sequence[_Argument]) -> Call:
        """Each thread sums a part of the depth, and a follower adds the parts and does the rest."""
        product, rest = split_product(nest, self.threads)
        plan = plan_product(product, self._setting, self._capacity, None, split_k=True)
        call = self._product_call(plan, self._setting, Partition.ANY, arguments)
        size = prod(nest.extents) * (self._capacity if nest.batched else 1)
        call.followers.append(
            self._step_call(rest, [*arguments, *self._places.give_copies(call, size)])
        )
        return call

    def _product_call(
        self, plan: ProductPlan, setting: Setting, crew: Partition, arguments: Sequence[_Argument]
    ) -> Call:
        self.scratch_size = max(self.scratch_size, sum(map(setting.padded, plan.sizes)))
        return self._call(
            plan, setting, Partition.BY_ROWS if plan.division.by_rows else crew, arguments
        )

    def _crew(self, nest: Nest, arguments: Sequence[_Argument]) -> Partition:
        if nest.batched or self._work(nest) >= WORK_TO_SHARE:
            return Partition.ANY
        targets = (arguments[output.access.argument or 0] for output in nest.outputs)
        is_repeatable = all(
            isinstance(x, Pointer) and isinstance(x.buffer, Tensor) for x in targets
        )
        return Partition.EACH if is_repeatable and not nest.product else Partition.FIRST

    def _fixed_side(self, nest: Nest, arguments: Sequence[_Argument]) -> FixedSide | None:
        right = arguments[nest.sides[1].argument or 0]
        has_outer_loops = len(m_axes(nest)) < len(nest.extents) - 1
        if has_outer_loops or not (isinstance(right, Pointer) and right.buffer in self._fixed):
            return None
        return FixedSide(nest, self._places.array(right.buffer), right.offset)

    def _call(
        self,
        plan: Loops | ProductPlan,
        setting: Setting,
        crew: Partition,
        arguments: Sequence[_Argument],
    ) -> Call:
        used = {access.argument for access in plan.nest.accesses}
        outputs = {output.access.argument: output for output in plan.nest.outputs}
        call = Call(Recipe(plan, setting), 1 if crew is Partition.FIRST else self.threads)
        for number, argument in enumerate(arguments):
            if isinstance(argument, int) or number not in used:
                call.arguments.append(argument if isinstance(argument, int) else 0)
                continue
            buffer, offset = argument if isinstance(argument, Pointer) else (argument, 0)
            output = outputs.get(number)
            if output and output.combine != "store" and not output.batched and setting.team > 1:
                self._give_partial_sums(call, output, buffer)
            else:
                self._places.give(call, buffer, crew, output is not None, offset)
        return call

    def _give_partial_sums(self, call: Call, output: Output, result: Buffer) -> None:
        """Each thread gets an accumulator of its own, and `call` a follower that merges them."""
        copies = self._places.give_copies(call, output.row_size)
        arguments = [result if isinstance(result, np.ndarray) else Pointer(result), *copies]
        call.followers.append(self._step_call(merging_nest(output, self.threads), arguments))

    def _work(self, nest: Nest) -> int:
        rows = self._capacity if nest.batched else 1
        work = (len(nest.instructions) + len(nest.outputs)) * prod(nest.extents) * rows
        if nest.product:
            depth = prod(depth.extent for depth in nest.product.depths)
            depth *= self._capacity if nest.product.over_rows else 1
            work += depth * (prod(nest.extents) * rows // 2 + nest.extents[-1] * _WEIGHT_FETCH)
        return work
