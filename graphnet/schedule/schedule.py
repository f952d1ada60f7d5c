"""A program's kernels, in the order in which they run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphnet.collector import collector_paused
from graphnet.ir import Dims, Kind, Size, Tensor, describe
from graphnet.ir.primitives.attention import without_attention
from graphnet.ir.verifier import verify
from graphnet.schedule.fusion import fuse, must_be_stored
from graphnet.schedule.kernel import Kernel, Phase
from graphnet.schedule.legalize import legalize
from graphnet.schedule.storage import assign_storage
from graphnet.text import format_table, shortened
from graphnet.transforms.approximations import with_multiply_adds
from graphnet.transforms.bfloat16 import with_bfloat16_products
from graphnet.transforms.binding import Binding, with_exact_sizes
from graphnet.transforms.convolution import with_slopes_from_padding
from graphnet.transforms.data_parallel import with_all_reduces
from graphnet.transforms.integer_products import with_integer_products
from graphnet.transforms.one_row import with_outer_products
from graphnet.transforms.packing import with_capacities
from graphnet.transforms.pooling_fusion import with_pooling_fused
from graphnet.transforms.program import Program
from graphnet.transforms.simplify import simplify
from graphnet.transforms.sparse_updates import with_sparse_updates


@dataclass(frozen=True, eq=False)
class Schedule:
    """A program as kernels, in the order in which they run. Printed, it is a table of them.

    It does not yet depend on the number of rows, and has no memory.
    """

    kernels: list[Kernel]
    dependencies: dict[Kernel, set[Kernel]]  # the kernels that must precede each
    results: dict[str, Tensor]
    guard: Tensor | None  # It is checked between the reverse and the update kernels.
    dtype: np.dtype[Any]
    fixed: set[Tensor]  # as in `Program`
    shares_rows: bool  # whether it has the all-reduces that let MPI ranks share a batch
    binding: Binding
    counts: Mapping[str, Size]  # as in `Program`
    named_results: Mapping[str, Dims]  # as in `Program`

    @property
    def prepare(self) -> list[Kernel]:
        return self._kernels_of(Phase.PREPARE)

    @property
    def each_run(self) -> list[Kernel]:
        """The kernels after the prepare phase."""
        return self.kernels[len(self.prepare) :]

    @property
    def forward(self) -> list[Kernel]:
        return self._kernels_of(Phase.FORWARD)

    @property
    def reverse(self) -> list[Kernel]:
        return self._kernels_of(Phase.REVERSE)

    @property
    def update(self) -> list[Kernel]:
        return self._kernels_of(Phase.UPDATE)

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The inputs that the kernels read, by name."""
        return {
            x.attrs["name"]: x for kernel in self.kernels for x in kernel.reads if x.op == "input"
        }

    @cached_property
    def calls_host(self) -> bool:
        return any(kernel.calls_host for kernel in self.kernels)

    def capacity_of(self, lead: str | None, rows: int) -> int:
        """The greatest length of a leading axis, in an executable with room for `rows` rows."""
        return 1 if lead is None else rows * dict(self.binding.capacities).get(lead, 1)

    def rows(self) -> list[dict[str, Any]]:
        """A record for each kernel. Its `after` lists the kernels that it waits for."""
        numbers = {kernel: number for number, kernel in enumerate(self.kernels)}
        return [
            {
                "step": number,
                "phase": str(kernel.phase),
                "nodes": kernel.nodes,
                "shape": describe(kernel.shape).replace("rows", kernel.lead or "", 1),
                "after": sorted(numbers[other] for other in self.dependencies[kernel]),
                "computes": kernel.summary,
                "writes": list(kernel.writes),
            }
            for kernel, number in numbers.items()
        ]

    def __repr__(self) -> str:
        columns = ["step", "phase", "nodes", "shape", "after", "computes"]
        return format_table(columns, ([_cell(row[key]) for key in columns] for row in self.rows()))

    def _kernels_of(self, phase: Phase) -> list[Kernel]:
        return [kernel for kernel in self.kernels if kernel.phase is phase]


@collector_paused()
def build_schedule(
    program: Program,
    dtype: DTypeLike,
    shares_rows: bool = False,
    binding: Binding | None = None,
    native: bool = False,
    bfloat16_rows: int = 0,
) -> Schedule:
    """Simplifies a program, binds its sizes and fuses it into kernels.

    `shares_rows` says that other ranks hold the rest of each batch.
    A program with named sizes needs a `binding` for them. A `native` schedule is for the CPU's
    generated code, which alone has kernels for attention and for sparse updates. With
    `bfloat16_rows`, those products round their factors that gain by it at that batch size.
    """
    dtype, binding = np.dtype(dtype), binding or Binding()
    is_quantized = any(tensor.op == "dequantize" for tensor in program.tensors)
    program = with_integer_products(program, dtype) if is_quantized else program
    verify(program.tensors, program.roots)
    if not native and any(x.kind is Kind.ATTENTION for x in program.tensors):
        plain = without_attention(program.roots)
        program = program.substituted(plain)
    program = simplify(program, dtype)
    if binding.exact:
        program = simplify(with_exact_sizes(program, binding), dtype)
    if binding.capacities:
        program = simplify(with_capacities(program, binding), dtype)
    if native and not shares_rows and (sparse := with_sparse_updates(program)) is not program:
        program = simplify(sparse, dtype)
    if binding.one_row:
        program = with_outer_products(program, dtype)
    if bfloat16_rows:
        program = with_bfloat16_products(program, bfloat16_rows, on_cpu=native)
    program = with_slopes_from_padding(with_pooling_fused(program)) if native else program
    program = with_multiply_adds(program) if is_quantized else program
    program = legalize(with_all_reduces(program) if shares_rows else program, native)
    verify(program.tensors, program.roots)
    stored = must_be_stored(program)
    # Kernels run in the order in which they were made, so operands are still in cache.
    kernels = assign_storage(program, fuse(program, stored), stored)
    return Schedule(
        kernels,
        _dependencies(kernels),
        program.results,
        program.guard,
        dtype,
        program.fixed,
        shares_rows,
        binding,
        program.counts,
        program.named_results,
    )


def _dependencies(kernels: list[Kernel]) -> dict[Kernel, set[Kernel]]:
    """A kernel follows the writers of what it reads, and the readers of what it overwrites."""
    writers: defaultdict[Tensor | str, list[Kernel]] = defaultdict(list)
    readers: defaultdict[Tensor | str, list[Kernel]] = defaultdict(list)
    dependencies = {}
    for kernel in kernels:
        read = [x.attrs["name"] if x.op == "array" else x for x in kernel.reads]
        written: list[Tensor | str] = [*kernel.stores, *kernel.writes]
        dependencies[kernel] = {other for x in read for other in writers[x]}
        dependencies[kernel].update(other for x in written for other in readers[x])
        for users, buffers in ((readers, read), (writers, written)):
            for buffer in buffers:
                users[buffer].append(kernel)
    return dependencies


def _cell(value: object) -> str:
    return shortened(value) if isinstance(value, list) else str(value)
