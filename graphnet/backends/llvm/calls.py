"""Turns steps into kernel calls, and decides how many threads run each."""

from collections.abc import Hashable, Iterable
from math import prod
from typing import Any

from numpy.typing import NDArray

from graphnet.backends.llvm.barriers import Call, Touch
from graphnet.backends.llvm.kernel import Setting
from graphnet.backends.llvm.library import Recipe
from graphnet.backends.llvm.service import Gather, Guard, merging_nest
from graphnet.backends.llvm.target import Target
from graphnet.backends.llvm.tiling import Tiling, choose_tiling
from graphnet.backends.memory import Memory, aligned_zeros
from graphnet.backends.nest import Nest, Output
from graphnet.backends.nesting import Argument, Pointer, nest_of
from graphnet.compiler import Step
from graphnet.ir import Tensor

# Work is counted in scalar instructions; a product's multiply-add costs about half of one.
WORK_A_THREAD = 300_000  # in a whole program, to pay for waking it and for the barriers
WORK_TO_SHARE = 30_000  # in a step that has no rows

_FIRST_THREAD = "first thread"


class Planner:
    def __init__(self, steps: Iterable[Step], memory: Memory, threads: int, target: Target):
        self._memory = memory
        nests = {step: nest_of(step) for step in steps if not step.calls_host}
        work = sum(self._work(nest) for nest, _ in nests.values())
        self.threads = max(1, min(threads, work // WORK_A_THREAD))
        self._shared = Setting(target, memory.dtype.itemsize, self.threads)
        self._alone = self._shared._replace(team=1)
        self._partials: list[NDArray[Any]] = []
        self.calls = {step: self._call(*nest) for step, nest in nests.items()}

    @property
    def scratch_size(self) -> int:
        """The elements that each thread needs."""
        described = (call.recipe.description for call in self.calls.values())
        sizes = (
            each.packed_size + each.sums_size for each in described if isinstance(each, Tiling)
        )
        return max(sizes, default=0)

    def guard(self, guard: Tensor, loss: Tensor) -> Call:
        touches = [self._touch(tensor, False, self._shared) for tensor in (guard, loss)]
        return Call(Recipe(Guard(), self._shared), [touch.start for touch in touches], touches)

    def gather(self, tensor: Tensor, data: NDArray[Any]) -> Call:
        touch = self._touch(tensor, True, self._shared, by_rows=True)
        recipe = Recipe(Gather(data.dtype, tensor.row_size), self._shared)
        return Call(recipe, [touch.start, data.ctypes.data], [touch])

    def _call(self, nest: Nest, arguments: list[Argument]) -> Call:
        is_shared = nest.batched or self._work(nest) >= WORK_TO_SHARE
        setting = self._shared if is_shared else self._alone
        description = choose_tiling(nest, setting, self._memory.capacity) if nest.product else nest
        by_rows = description.by_rows if isinstance(description, Tiling) else nest.batched
        outputs = {output.access.argument: output for output in nest.outputs}
        call = Call(Recipe(description, setting), [], [])
        for number, argument in enumerate(arguments):
            if isinstance(argument, Pointer):
                output = outputs.get(number)
                touch = self._touch(argument.buffer, output is not None, setting, by_rows)
                if output and output.combine != "store" and not output.batched and setting.team > 1:
                    touch = self._partial_sums(call, output, touch)
                call.touches.append(touch)
                argument = touch.start + argument.offset * setting.itemsize
            call.arguments.append(argument)
        return call

    def _partial_sums(self, call: Call, output: Output, result: Touch) -> Touch:
        """Gives each thread a copy of an accumulator, and `call` a merge to follow it."""
        setting = self._shared
        copies = aligned_zeros((setting.team, setting.padded(output.row_size)), self._memory.dtype)
        self._partials.append(copies)
        touches = [result._replace(owner=_FIRST_THREAD), Touch.of(copies, False, _FIRST_THREAD)]
        recipe = Recipe(merging_nest(output, setting), self._alone)
        call.merges.append(Call(recipe, [touch.start for touch in touches], touches))
        return Touch.of(copies, True, None)

    def _touch(
        self, buffer: Tensor | str, writes: bool, setting: Setting, by_rows: bool = False
    ) -> Touch:
        memory = self._memory
        array = memory.arrays[buffer] if isinstance(buffer, str) else memory.buffer(buffer)
        owner: Hashable = _FIRST_THREAD if setting.team == 1 else None
        if by_rows and setting.team > 1 and isinstance(buffer, Tensor) and buffer.batched:
            owner = (array.ctypes.data, buffer.row_size)
        return Touch.of(array, writes, owner)

    def _work(self, nest: Nest) -> int:
        capacity, each = self._memory.capacity, len(nest.instructions) + len(nest.outputs)
        if nest.product:
            depth = prod(depth.extent for depth in nest.product.depths)
            each += depth * (capacity if nest.product.over_rows else 1) // 2
        return each * prod(nest.extents) * (capacity if nest.batched else 1)
