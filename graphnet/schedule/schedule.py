"""A program's kernels, in the order in which they run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphnet.ir import Dims, Size, Tensor, describe
from graphnet.schedule.kernel import Kernel, Phase
from graphnet.text import format_table, shortened
from graphnet.transforms.binding import Binding


@dataclass(frozen=True, eq=False)
class Schedule:
    """A program as kernels, in the order in which they run. Printed, it is a table of them.

    It does not yet depend on the number of rows, and has no memory.
    """

    kernels: list[Kernel]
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

    @cached_property
    def dependencies(self) -> dict[Kernel, set[Kernel]]:
        """For each kernel, the writers of what it reads and the readers of what it overwrites."""
        writers: defaultdict[Tensor | str, list[Kernel]] = defaultdict(list)
        readers: defaultdict[Tensor | str, list[Kernel]] = defaultdict(list)
        dependencies = {}
        for kernel in self.kernels:
            read = [x.attrs["name"] if x.op == "array" else x for x in kernel.reads]
            written: list[Tensor | str] = [*kernel.stores, *kernel.writes]
            dependencies[kernel] = {other for x in read for other in writers[x]}
            dependencies[kernel].update(other for x in written for other in readers[x])
            for users, buffers in ((readers, read), (writers, written)):
                for buffer in buffers:
                    users[buffer].append(kernel)
        return dependencies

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


def _cell(value: object) -> str:
    return shortened(value) if isinstance(value, list) else str(value)
