"""A program's kernels, in the order in which they run."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import DTypeLike

from graphnet.ir import Tensor, describe
from graphnet.ir.collector import collector_paused
from graphnet.schedule.fusion import fuse, needed_whole
from graphnet.schedule.kernel import Kernel, Phase
from graphnet.schedule.legalize import legalize
from graphnet.schedule.storage import assign_storage
from graphnet.text import format_table, shortened
from graphnet.transforms.data_parallel import with_all_reduces
from graphnet.transforms.program import Program
from graphnet.transforms.simplify import simplify


@dataclass(frozen=True, eq=False)
class Schedule:
    kernels: list[Kernel]
    dependencies: "nx.DiGraph[Kernel]"  # an edge says that one kernel must precede another
    results: dict[str, Tensor]
    guard: Tensor | None  # stands between the reverse and the update kernels
    dtype: np.dtype[Any]
    fixed: set[Tensor]  # change only along with the arrays, if the program fixes those
    shares_rows: bool

    @property
    def prepare(self) -> list[Kernel]:
        return self._kernels_of(Phase.PREPARE)

    @property
    def each_run(self) -> list[Kernel]:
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
        return {
            x.attrs["name"]: x for kernel in self.kernels for x in kernel.reads if x.op == "input"
        }

    @cached_property
    def calls_host(self) -> bool:
        return any(kernel.calls_host for kernel in self.kernels)

    def rows(self) -> list[dict[str, Any]]:
        """One record a kernel. `after` lists the kernels that it waits for."""
        numbers = {kernel: number for number, kernel in enumerate(self.kernels)}
        return [
            {
                "step": number,
                "phase": str(kernel.phase),
                "nodes": kernel.nodes,
                "shape": describe(kernel.shape),
                "after": sorted(numbers[other] for other in self.dependencies.predecessors(kernel)),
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
def build_schedule(program: Program, dtype: DTypeLike, shares_rows: bool = False) -> Schedule:
    """`shares_rows` says that other ranks hold the rest of each batch."""
    program = simplify(program, np.dtype(dtype))
    program = legalize(with_all_reduces(program) if shares_rows else program)
    whole = needed_whole(program)
    kernels = assign_storage(program, fuse(program, whole), whole)
    dependencies = _dependencies(kernels)
    # Among the kernels that are ready, the first made runs first: its operands are still in cache.
    rank = {kernel: (kernel.phase, number) for number, kernel in enumerate(kernels)}
    order = list(nx.lexicographical_topological_sort(dependencies, key=rank.__getitem__))
    return Schedule(
        order,
        dependencies,
        program.results,
        program.guard,
        np.dtype(dtype),
        program.fixed,
        shares_rows,
    )


def _dependencies(kernels: list[Kernel]) -> "nx.DiGraph[Kernel]":
    """A kernel follows the makers of what it reads, and the readers of what it overwrites."""
    graph: nx.DiGraph[Kernel] = nx.DiGraph()
    graph.add_nodes_from(kernels)
    maker = {tensor: kernel for kernel in kernels for tensor in kernel.stores}
    readers = defaultdict(list)
    for kernel in kernels:
        for tensor in kernel.reads:
            if tensor in maker:
                graph.add_edge(maker[tensor], kernel)
            elif tensor.op == "array":
                readers[tensor.attrs["name"]].append(kernel)
    for kernel in kernels:
        for name in kernel.writes:
            graph.add_edges_from(
                (reader, kernel) for reader in readers[name] if reader is not kernel
            )
    return graph


def _cell(value: object) -> str:
    return shortened(value) if isinstance(value, list) else str(value)
