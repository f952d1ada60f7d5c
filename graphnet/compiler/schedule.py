"""A program's steps, in the order in which they run."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import DTypeLike

from graphnet.compiler.all_reduce import with_all_reduces
from graphnet.compiler.fuse import fuse, needed_whole
from graphnet.compiler.legalize import legalize
from graphnet.compiler.program import Program
from graphnet.compiler.simplify import simplify
from graphnet.compiler.step import Phase, Step
from graphnet.compiler.storage import assign_storage
from graphnet.ir import Tensor, describe
from graphnet.ir.collector import collector_paused
from graphnet.text import format_table, shortened


@dataclass(frozen=True, eq=False)
class Schedule:
    steps: list[Step]
    dependencies: "nx.DiGraph[Step]"  # an edge says that one step must precede another
    results: dict[str, Tensor]
    guard: Tensor | None  # stands between the reverse and the update steps
    dtype: np.dtype[Any]
    fixed: set[Tensor]  # change only along with the arrays, if the program fixes those
    shares_rows: bool

    @property
    def prepare(self) -> list[Step]:
        return self._steps_of(Phase.PREPARE)

    @property
    def each_run(self) -> list[Step]:
        return self.steps[len(self.prepare) :]

    @property
    def forward(self) -> list[Step]:
        return self._steps_of(Phase.FORWARD)

    @property
    def reverse(self) -> list[Step]:
        return self._steps_of(Phase.REVERSE)

    @property
    def update(self) -> list[Step]:
        return self._steps_of(Phase.UPDATE)

    @property
    def inputs(self) -> dict[str, Tensor]:
        return {x.attrs["name"]: x for step in self.steps for x in step.reads if x.op == "input"}

    @cached_property
    def calls_host(self) -> bool:
        return any(step.calls_host for step in self.steps)

    def rows(self) -> list[dict[str, Any]]:
        """One record a step. `after` lists the steps that it waits for."""
        numbers = {step: number for number, step in enumerate(self.steps)}
        return [
            {
                "step": number,
                "phase": str(step.phase),
                "nodes": step.nodes,
                "shape": describe(step.shape),
                "after": sorted(numbers[other] for other in self.dependencies.predecessors(step)),
                "computes": step.summary,
                "writes": list(step.writes),
            }
            for step, number in numbers.items()
        ]

    def __repr__(self) -> str:
        columns = ["step", "phase", "nodes", "shape", "after", "computes"]
        return format_table(columns, ([_cell(row[key]) for key in columns] for row in self.rows()))

    def _steps_of(self, phase: Phase) -> list[Step]:
        return [step for step in self.steps if step.phase is phase]


@collector_paused()
def build_schedule(program: Program, dtype: DTypeLike, shares_rows: bool = False) -> Schedule:
    """`shares_rows` says that other ranks hold the rest of each batch."""
    program = simplify(program, np.dtype(dtype))
    program = legalize(with_all_reduces(program) if shares_rows else program)
    whole = needed_whole(program)
    steps = assign_storage(program, fuse(program, whole), whole)
    dependencies = _dependencies(steps)
    # Among the steps that are ready, the first made runs first: its operands are still in cache.
    rank = {step: (step.phase, number) for number, step in enumerate(steps)}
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


def _dependencies(steps: list[Step]) -> "nx.DiGraph[Step]":
    """A step follows the makers of what it reads, and the readers of what it overwrites."""
    graph: nx.DiGraph[Step] = nx.DiGraph()
    graph.add_nodes_from(steps)
    maker = {tensor: step for step in steps for tensor in step.stores}
    readers = defaultdict(list)
    for step in steps:
        for tensor in step.reads:
            if tensor in maker:
                graph.add_edge(maker[tensor], step)
            elif tensor.op == "array":
                readers[tensor.attrs["name"]].append(step)
    for step in steps:
        for name in step.writes:
            graph.add_edges_from((reader, step) for reader in readers[name] if reader is not step)
    return graph


def _cell(value: object) -> str:
    return shortened(value) if isinstance(value, list) else str(value)
