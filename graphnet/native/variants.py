"""Makes a Plan for each of several capacities, since a library cannot compile one at run time."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphnet.codegen.llvm.gemm.fixed import CompressedColumns
from graphnet.codegen.llvm.plan import CpuPlan
from graphnet.codegen.llvm.target import Target
from graphnet.errors import ModelFileError
from graphnet.ir import Kind
from graphnet.native.signature import Signature
from graphnet.runtime.cpu import NativeExecutable
from graphnet.runtime.memory import Memory
from graphnet.schedule.memory import Block, Buffer
from graphnet.state.model_state import ModelState
from graphnet.transforms.binding import Binding

_BYTE = np.dtype(np.uint8)
_SHARED_BYTES = 2**16  # Larger weights are packed in one form for all capacities, for a small file.


class Variant(NamedTuple):
    """A Plan for the calls with at least `least_rows` rows and a size of at least `least_size`."""

    plan: CpuPlan
    memory: Memory  # in which its prepared values and packed weights lie
    least_rows: int
    least_size: int  # of the greatest named size that is not fixed

    def constants(self) -> dict[Block, list[Buffer]]:
        """The parts of each prepared block. A library stores only those that a kernel reads."""
        parts = defaultdict[Block, list[Buffer]](list)
        for buffer in self.plan.memory.buffers.values():
            parts[buffer.block].append(buffer)
        for block, packer in self.plan.packings.items():
            packing, setting = packer.recipe
            if not isinstance(packing, CompressedColumns):
                parts[block] = [Buffer.whole(*block, _BYTE)]
                continue
            # A sparse block is stored in three parts, without its spare room. Tiles of different
            # heights then share the values, and differ only in the offsets.
            _, offsets, values, _ = packing.bounds(setting)
            starts = Buffer(block, 0, 8 * (packing.matrix.n + 1), np.dtype(np.int64))
            count = int(self.memory.elements(starts)[-1])
            parts[block] = [
                starts,
                Buffer(block, offsets, 4 * count, _BYTE),
                Buffer(block, values, setting.itemsize * count, _BYTE),
            ]
        return parts


def variants(model: ModelState, signature: Signature, target: Target) -> Iterator[Variant]:
    """From the smallest to the largest. More rows than the last one holds go through in chunks."""
    compiled = model.programs.prediction(model.outputs)
    for tensor in compiled.program.tensors:
        if tensor.kind is Kind.HOST:
            raise ModelFileError(
                f"node {tensor.origin!r} is an ArrayOp, which runs in Python, so no native "
                "library can hold it. Write the op with graphnet.math."
            )
    for least_size, binding in _bindings(signature):
        schedule = compiled.schedule_for(binding)
        chunk, least_rows = compiled.rows_that_fit(schedule), 0
        few = (1,) if signature.sizes else (1, 4, 16)  # One sequence fills a kernel's tile.
        for capacity in [*(rows for rows in few if rows < chunk), chunk]:
            memory = Memory(schedule, compiled.arrays, capacity, prepared=model.parameters.prepared)
            plan = NativeExecutable(schedule, memory, threads=1).prepared_plan(
                target, _SHARED_BYTES
            )
            yield Variant(plan, memory, least_rows, least_size)
            least_rows = capacity + 1


def _bindings(signature: Signature) -> Iterator[tuple[int, Binding]]:
    """The capacities of all the open sizes double together, each until it reaches its limit."""
    open_sizes, size = [each.name for each in signature.sizes if not each.is_fixed], 0
    last = max((each.greatest for each in signature.sizes if not each.is_fixed), default=0)
    while size <= last:
        longest = {x.name: min(max(size, x.least), x.greatest) for x in signature.sizes}
        binding = Binding.of(longest, open_sizes, packs=True)
        yield size, binding
        size = max((capacity for _, capacity in binding.capacities), default=0) + 1
