"""A model's schedules and executables, each made on first use."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from graphnet import transforms
from graphnet.data import Dataset
from graphnet.errors import SpecError
from graphnet.graph import Graph
from graphnet.ir import Array
from graphnet.runtime import Backend, Executable, capacity_for
from graphnet.schedule import build_schedule
from graphnet.schedule.memory import plan_memory
from graphnet.state.parameters import Parameters
from graphnet.system import Lock
from graphnet.transforms import Feed, Program

_CACHE_BYTES = 2**21  # for each thread
_GPU_CHUNK_BYTES = 2**28


class Compiled:
    """One program, scheduled and bound to a model's arrays."""

    def __init__(
        self,
        program: Program,
        arrays: Mapping[str, Array],
        parameters: Parameters,
        backend: Backend,
        batch_size: int,
        shares_rows: bool,
    ):
        _require_exact_indices(program, backend)
        self.schedule = build_schedule(
            program, backend.dtype, shares_rows, fuses_attention=backend.fuses_attention
        )
        self.arrays = {name: arrays[name] for name in program.arrays}
        self.sweeps = program.sweeps
        self.batch_size = batch_size
        self._parameters, self._backend = parameters, backend
        self._chunk_rows = 0  # until it is first needed
        self._executables: dict[tuple[int | None, int], Executable] = {}

    @property
    def chunk_rows(self) -> int:
        """How many rows of a data set to run at a time.

        Few enough that their values stay in cache, unless the weights are the greater traffic.
        """
        self._chunk_rows = self._chunk_rows or self._rows_that_fit()
        return self._chunk_rows

    def executable(self, data: Dataset, rows: int) -> Executable:
        """One with room for any `rows` rows of `data`. No other thread uses it meanwhile."""
        parameters = self._parameters
        key = parameters.lock.slot(), capacity_for(rows, self.batch_size)
        if (executable := self._executables.get(key)) is None:
            executable = self._backend.build(
                self.schedule, self.arrays, key[1], parameters.prepared
            )
            self._executables[key] = executable
        return executable

    def _rows_that_fit(self) -> int:
        backend = self._backend
        few, more = (plan_memory(self.schedule, rows).size for rows in (16, 32))
        on_cpu = _CACHE_BYTES * backend.threads + 2 * sum(x.nbytes for x in self.arrays.values())
        room = _GPU_CHUNK_BYTES if backend.name == "cupy" else on_cpu
        fitting = (rows for rows in (1024, 256, 64, 16) if rows * (more - few) <= 16 * room)
        ranks = backend.ranks.size if self.schedule.shares_rows else 1
        return ranks * next(fitting, 4 if more - few <= _GPU_CHUNK_BYTES else 1)


class Programs:
    """Compiles a model's programs, and keeps each for the next call."""

    def __init__(self, graph: Graph, backend: Backend, parameters: Parameters):
        self._graph, self._backend, self._parameters = graph, backend, parameters
        self._compiled: dict[Hashable, Compiled] = {}
        self._lock = Lock()  # Threads that need the same program compile it once.

    def prediction(self, nodes: tuple[str, ...], before_activation: bool = False) -> Compiled:
        """The program that computes the values of `nodes` in inference mode."""
        return self.get(transforms.lower_prediction, nodes, before_activation)

    def with_loss(self, lower: Callable[[Graph, Feed], Program], data: Dataset) -> Compiled:
        """A program in inference mode, for data whose targets have the form of those of `data`."""
        return self.get(lower, feed_of(data), shares_rows=self._backend.ranks.shares_rows)

    def get(
        self, lower: Callable[..., Program], *arguments: Hashable, shares_rows: bool = False
    ) -> Compiled:
        """The program `lower(graph, *arguments)`."""
        key = lower, arguments
        if key not in self._compiled:
            with self._lock:
                if key not in self._compiled:
                    self._compiled[key] = self.compile(lower(self._graph, *arguments), shares_rows)
        return self._compiled[key]

    def compile(
        self, program: Program, shares_rows: bool, other_arrays: Mapping[str, Array] = {}
    ) -> Compiled:
        """`other_arrays` are those that the program needs besides the parameters."""
        arrays = {**self._parameters.bindings(), **other_arrays}
        batch_size = self._graph.spec.train.batch_size
        return Compiled(program, arrays, self._parameters, self._backend, batch_size, shares_rows)


def feed_of(data: Dataset) -> Feed:
    return Feed(data.labels, data.row_weights is not None)


def _require_exact_indices(program: Program, backend: Backend) -> None:
    """Indices and class numbers are held as floats."""
    most = 2 ** (np.finfo(backend.dtype).nmant + 1)
    for x in program.tensors:
        if x.op in ("iota", "take"):
            count = x.row_size if x.op == "iota" else x.operands[0].dims[0]
            if count > most:
                raise SpecError(
                    f"{x.origin!r} tells {count:,} places or classes apart, and {backend.dtype} "
                    f"counts exactly only to {most:,}. Use float64."
                )
