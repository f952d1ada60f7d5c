"""A model's schedules and executables, each made on first use."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from graphnet import transforms
from graphnet.data import Dataset
from graphnet.errors import SpecError
from graphnet.graph import Graph
from graphnet.ir import Array
from graphnet.ir.sizes import size_names, typical
from graphnet.runtime import Backend, Executable, capacity_for
from graphnet.schedule import Schedule, build_schedule
from graphnet.schedule.memory import plan_memory
from graphnet.state.parameters import Parameters
from graphnet.system import Lock
from graphnet.transforms import BatchFormat, Program
from graphnet.transforms.binding import Binding

_CACHE_BYTES = 2**21  # for each thread
_GPU_CHUNK_BYTES = 2**28
_LARGE_STEP_BYTES = 2**27
_ROOM_IF_PACKED = 4  # Rows that lie end to end touch only a part of the memory that is planned.
_NO_SIZES = Binding()


class CompiledProgram:
    """One program, bound to a model's arrays, and scheduled for each binding of its sizes."""

    def __init__(
        self,
        program: Program,
        arrays: Mapping[str, Array],
        parameters: Parameters,
        backend: Backend,
        graph: Graph,
        shares_rows: bool,
    ):
        _require_exact_indices(program, backend)
        self.program = program
        self.arrays = {name: arrays[name] for name in program.arrays}
        self.batch_size = graph.spec.train.batch_size
        self._parameters, self._backend, self._shares_rows = parameters, backend, shares_rows
        shapes = [graph.shapes[name] for name in graph.inputs]
        self._first_sizes = size_names(size for dims in shapes for size in dims[:1])
        images = (dims for dims in shapes if len(size_names(dims)) > 1)
        self._lengths = self._first_sizes - size_names(size for dims in images for size in dims)
        self._schedules: dict[Binding, Schedule] = {}
        self._chunk_rows: dict[Binding, int] = {}
        self._capacities: dict[tuple[int, Binding], int] = {}
        self._executables: dict[tuple[int | None, int, Binding], Executable] = {}

    def schedule(self, data: Dataset, fixed_sizes: bool = False) -> Schedule:
        """`fixed_sizes` says that later data has the same sizes, which can then be compiled in."""
        return self.schedule_for(self._binding(data, fixed_sizes))

    def gpu_schedule(self, data: Dataset) -> Schedule:
        """As `schedule`, but without what only the CPU's generator takes, whatever the backend."""
        binding = self._binding(data)._replace(packs=False)
        return build_schedule(self.program, self._backend.dtype, self._shares_rows, binding)

    def chunk_rows(self, data: Dataset) -> int:
        """How many rows of a data set to run at a time.

        Few enough that their values stay in cache, unless the weights are the greater traffic.
        """
        binding = self._binding(data)
        if binding not in self._chunk_rows:
            self._chunk_rows[binding] = self.rows_that_fit(self.schedule_for(binding))
        return self._chunk_rows[binding]

    def executable(self, data: Dataset, rows: int, fixed_sizes: bool = False) -> Executable:
        """An executable with room for any `rows` rows of `data`, for the calling thread alone."""
        parameters, binding = self._parameters, self._binding(data, fixed_sizes)
        if rows == 1 and self.program.updates and not self._shares_rows:
            binding = binding._replace(one_row=True)
        key = parameters.lock.slot(), self._capacity(rows, binding), binding
        if (executable := self._executables.get(key)) is None:
            executable = self._backend.build(
                self.schedule_for(binding), self.arrays, key[1], parameters.prepared
            )
            self._executables[key] = executable
        return executable

    def _capacity(self, rows: int, binding: Binding) -> int:
        """A training step that needs much memory gets no more room than the next power of 2."""
        usual, tight = capacity_for(rows, self.batch_size), 1 << (rows - 1).bit_length()
        if tight >= usual - 1 or not self.program.updates:
            return usual
        if (rows, binding) not in self._capacities:
            is_large = plan_memory(self.schedule_for(binding), usual).size > _LARGE_STEP_BYTES
            made = (
                n for _, n, other in self._executables if other == binding and tight <= n <= usual
            )
            self._capacities[rows, binding] = min(made, default=tight) if is_large else usual
        return self._capacities[rows, binding]

    def _binding(self, data: Dataset, fixed_sizes: bool = False) -> Binding:
        """Sequences share a compilation among many lengths, and each image size gets its own."""
        if not data.sizes:
            return _NO_SIZES
        longest = {name: int(each.max(initial=1)) for name, each in data.sizes.items()}
        ragged = self._first_sizes if data.has_lists else () if fixed_sizes else self._lengths
        return Binding.of(longest, ragged, packs=self._backend.name == "numpy")

    def schedule_for(self, binding: Binding) -> Schedule:
        if binding not in self._schedules:
            dtype, native = self._backend.dtype, self._backend.is_native
            rows = self.batch_size if self._backend.precision == "bfloat16" else 0
            schedule = build_schedule(self.program, dtype, self._shares_rows, binding, native, rows)
            self._schedules.setdefault(binding, schedule)  # Threads keep the first that is made.
        return self._schedules[binding]

    def rows_that_fit(self, schedule: Schedule) -> int:
        backend = self._backend
        few, more = (plan_memory(schedule, rows).size for rows in (16, 32))
        on_cpu = _CACHE_BYTES * backend.threads + 2 * sum(x.nbytes for x in self.arrays.values())
        on_cpu *= _ROOM_IF_PACKED if schedule.binding.packs else 1
        room = _GPU_CHUNK_BYTES if backend.name == "cupy" else on_cpu
        fitting = (rows for rows in (1024, 256, 64, 16) if rows * (more - few) <= 16 * room)
        ranks = backend.ranks.size if schedule.shares_rows else 1
        return ranks * next(fitting, 4 if more - few <= _GPU_CHUNK_BYTES else 1)


class Programs:
    """Compiles a model's programs, and keeps each for the next call."""

    def __init__(self, graph: Graph, backend: Backend, parameters: Parameters):
        self._graph, self._backend, self._parameters = graph, backend, parameters
        self._compiled: dict[Hashable, CompiledProgram] = {}
        self._lock = Lock()  # Threads that need the same program compile it once.

    def prediction(
        self, nodes: tuple[str, ...], before_activation: bool = False
    ) -> CompiledProgram:
        """The program that computes the values of `nodes` in inference mode."""
        return self.get(transforms.lower_prediction, nodes, before_activation)

    def with_loss(
        self, lower: Callable[[Graph, BatchFormat], Program], data: Dataset
    ) -> CompiledProgram:
        """A program in inference mode, for data whose targets have the form of those of `data`."""
        return self.get(lower, batch_format_of(data), shares_rows=self._backend.ranks.shares_rows)

    def get(
        self, lower: Callable[..., Program], *arguments: Hashable, shares_rows: bool = False
    ) -> CompiledProgram:
        """The program `lower(graph, *arguments)`."""
        key = lower, arguments
        if key not in self._compiled:
            with self._lock:
                if key not in self._compiled:
                    self._compiled[key] = self.compile(lower(self._graph, *arguments), shares_rows)
        return self._compiled[key]

    def compile(
        self, program: Program, shares_rows: bool, other_arrays: Mapping[str, Array] = {}
    ) -> CompiledProgram:
        """`other_arrays` are those that the program needs besides the parameters."""
        arrays = {**self._parameters.bindings(), **other_arrays}
        return CompiledProgram(
            program, arrays, self._parameters, self._backend, self._graph, shares_rows
        )


def batch_format_of(data: Dataset) -> BatchFormat:
    return BatchFormat(data.labels, data.row_weights is not None, data.folds is not None)


def _require_exact_indices(program: Program, backend: Backend) -> None:
    """Class numbers, `arange` and indices that are not given as integers are held as floats."""
    most = 2 ** (np.finfo(backend.dtype).nmant + 1)
    for x in program.tensors:
        counter = x.operands[1] if x.op == "take" else x
        source = counter.operands[0] if counter.op == "cast" else counter
        if x.op in ("iota", "take") and source.dtype == "float":
            count = typical(x.row_size if x.op == "iota" else x.operands[0].dims[0], 1)
            if count > most:
                raise SpecError(
                    f"{x.origin!r} tells {count:,} places or classes apart, and {backend.dtype} "
                    f"counts exactly only to {most:,}. Use float64, or "
                    "give the input the dtype int64."
                )
