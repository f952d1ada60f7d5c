"""Turns steps into kernel calls, and decides how many threads run each."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.backends.llvm.barriers import Call, Touch
from graphnet.backends.llvm.kernel import Setting
from graphnet.backends.llvm.library import Recipe
from graphnet.backends.llvm.loops import Loops
from graphnet.backends.llvm.partials import merging_nest, split_product
from graphnet.backends.llvm.products import (
    Dense,
    FixedSide,
    ProductPlan,
    Sparse,
    line_axes,
    plan_product,
    splits_depth,
)
from graphnet.backends.llvm.service import Gather, Guard
from graphnet.backends.llvm.target import Target
from graphnet.backends.memory import Memory, aligned_zeros
from graphnet.backends.nest import Nest, Output
from graphnet.backends.nesting import Argument, Pointer, nest_of
from graphnet.compiler import Schedule
from graphnet.ir import Array, Tensor

# Work is counted in scalar instructions; a product's multiply-add costs about half of one.
WORK_A_THREAD = 300_000  # in a whole program, to pay for waking it and for the barriers
WORK_TO_SHARE = 30_000  # in a step that has no rows

_FIRST_THREAD = "first thread"

_Buffer = Tensor | str | NDArray[Any]  # in the arena, a model's array, or the planner's own
_Argument = Argument | NDArray[Any]


class Planner:
    """Its calls hold addresses, so it keeps alive what they point to."""

    def __init__(self, schedule: Schedule, memory: Memory, threads: int, target: Target):
        self._memory, self._fixed = memory, schedule.fixed
        nests = {step: nest_of(step) for step in schedule.each_run if not step.calls_host}
        work = sum(self._work(nest) for nest, _ in nests.values())
        self.threads = max(1, min(threads, work // WORK_A_THREAD))
        self._shared = Setting(target, memory.dtype.itemsize, self.threads)
        self._alone = self._shared._replace(team=1)
        self._copies: list[NDArray[Any]] = []
        self._rearranged: list[tuple[Dense | Sparse, Setting, FixedSide]] = []
        self.scratch_size = 0  # the elements that each thread needs
        self.calls = {step: self._step_call(*nest) for step, nest in nests.items()}

    def rearrange(self) -> bool:
        """Follows a change in fixed weights. False if they now call for other kernels."""
        for plan, setting, fixed in self._rearranged:
            if plan_product(plan.nest, setting, self._memory.capacity, fixed, False) != plan:
                return False
            plan.rearranged(fixed, setting)
        return True

    def guard(self, guard: Tensor, loss: Tensor) -> Call:
        touches = [self._touch(tensor, False, self._shared) for tensor in (guard, loss)]
        return Call(Recipe(Guard(), self._shared), [touch.start for touch in touches], touches)

    def gather(self, tensor: Tensor, data: NDArray[Any]) -> Call:
        touch = self._touch(tensor, True, self._shared, by_rows=True)
        recipe = Recipe(Gather(data.dtype, tensor.row_size), self._shared)
        return Call(recipe, [touch.start, data.ctypes.data], [touch])

    def _step_call(self, nest: Nest, arguments: list[Argument]) -> Call:
        is_shared = nest.batched or self._work(nest) >= WORK_TO_SHARE
        setting, capacity = self._shared if is_shared else self._alone, self._memory.capacity
        if nest.product is None:
            return self._loops(nest, setting, arguments)
        if splits_depth(nest, capacity):
            product, rest = split_product(nest)
            with_sums = [*arguments, self._zeros(prod(nest.extents))]
            call = self._call(
                plan_product(product, setting, capacity, None, True), setting, with_sums
            )
            call.followers.append(self._loops(rest, self._alone, with_sums))
            return call
        fixed = self._fixed_side(nest, arguments)
        plan = plan_product(nest, setting, capacity, fixed, False)
        call = self._call(plan, setting, arguments)
        if fixed and isinstance(plan, Dense | Sparse):
            call.arguments += (array.ctypes.data for array in plan.rearranged(fixed, setting))
            self._rearranged.append((plan, setting, fixed))
        return call

    def _fixed_side(self, nest: Nest, arguments: list[Argument]) -> FixedSide | None:
        right = arguments[nest.sides[1].argument or 0]
        if not (isinstance(right, Pointer) and right.buffer in self._fixed):
            return None
        has_outer_loops = len(line_axes(nest)) < len(nest.extents) - 1
        return None if has_outer_loops else FixedSide(nest, self._array(right.buffer), right.offset)

    def _loops(self, nest: Nest, setting: Setting, arguments: Sequence[_Argument]) -> Call:
        loops = Loops.of(nest)
        call = self._call(loops, setting, arguments)
        call.arguments += nest.extents if loops.takes_length else ()
        return call

    def _call(
        self, plan: Loops | ProductPlan, setting: Setting, arguments: Sequence[_Argument]
    ) -> Call:
        by_rows = plan.nest.batched if isinstance(plan, Loops) else plan.division.by_rows
        if not isinstance(plan, Loops):
            self.scratch_size = max(self.scratch_size, sum(map(setting.padded, plan.sizes)))
        used = {access.argument for access in plan.nest.accesses}
        outputs = {output.access.argument: output for output in plan.nest.outputs}
        call = Call(Recipe(plan, setting), [], [])
        for number, argument in enumerate(arguments):
            if isinstance(argument, int) or number not in used:
                call.arguments.append(argument if isinstance(argument, int) else 0)
                continue
            buffer, offset = argument if isinstance(argument, Pointer) else (argument, 0)
            output = outputs.get(number)
            if output and output.combine != "store" and not output.batched and setting.team > 1:
                buffer = self._thread_copies(call, output, buffer)
            call.touches.append(self._touch(buffer, output is not None, setting, by_rows))
            call.arguments.append(call.touches[-1].start + offset * setting.itemsize)
        return call

    def _thread_copies(self, call: Call, output: Output, result: _Buffer) -> NDArray[Any]:
        """Gives each thread a copy of an accumulator, and `call` a follower that merges them."""
        copies = self._zeros(self.threads, self._shared.padded(output.row_size))
        arguments = [result if isinstance(result, np.ndarray) else Pointer(result), *copies]
        merge = merging_nest(output, self.threads)
        call.followers.append(self._loops(merge, self._alone, arguments))
        return copies

    def _touch(
        self, buffer: _Buffer, writes: bool, setting: Setting, by_rows: bool = False
    ) -> Touch:
        array = self._array(buffer)
        owner: Hashable = _FIRST_THREAD if setting.team == 1 else None
        if by_rows and setting.team > 1 and isinstance(buffer, Tensor) and buffer.batched:
            owner = (array.ctypes.data, buffer.row_size)
        return Touch.of(array, writes, owner)

    def _array(self, buffer: _Buffer) -> Array:
        if isinstance(buffer, Tensor):
            return self._memory.buffer(buffer)
        return self._memory.arrays[buffer] if isinstance(buffer, str) else buffer

    def _zeros(self, *shape: int) -> NDArray[Any]:
        self._copies.append(aligned_zeros(shape, self._memory.dtype))
        return self._copies[-1]

    def _work(self, nest: Nest) -> int:
        capacity, each = self._memory.capacity, len(nest.instructions) + len(nest.outputs)
        if nest.product:
            depth = prod(depth.extent for depth in nest.product.depths)
            each += depth * (capacity if nest.product.over_rows else 1) // 2
        return each * prod(nest.extents) * (capacity if nest.batched else 1)
