"""Compiles a model's programs, schedules and executables on first use, and keeps them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import count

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

_CACHE_BYTES = 2**21  # of each thread
_GPU_CHUNK_BYTES = 2**28
_LARGE_STEP_BYTES = 2**27
_ROOM_IF_PACKED = 4  # Packed rows touch only a part of the memory that is planned for them.
# Each image size is a binding of its own, and a server may see any number of them. So only the
# most recent keep their schedules, and only as many as fit in these bytes keep their executables.
_MOST_EXACT_BINDINGS = 64
_MOST_EXACT_BYTES = 2**30
_NO_SIZES = Binding()


@dataclass(slots=True)
class _Variant:
    """What has been compiled for one binding of a program's sizes."""

    schedule: Schedule
    last_use: int = 0
    chunk_rows: int = 0
    capacities: dict[int, int] = field(default_factory=dict)  # by the rows of a batch
    # By the thread's slot in the `ReadWriteLock`, and the capacity.
    executables: dict[tuple[int | None, int], Executable] = field(default_factory=dict)


class CompiledProgram:
    """One program on a model's arrays. It is scheduled for each binding of its named sizes."""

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
        self._variants: dict[Binding, _Variant] = {}
        self._clock = count()

    def schedule(self, data: Dataset, fixed_sizes: bool = False) -> Schedule:
        """`fixed_sizes` promises that later data has the same sizes, so they can be compiled in."""
        return self.schedule_for(self._binding(data, fixed_sizes))

    def schedule_for(self, binding: Binding) -> Schedule:
        return self._variant(binding).schedule

    def gpu_schedule(self, data: Dataset) -> Schedule:
        """The schedule that a GPU would run, whatever the model's backend is."""
        binding = self._binding(data)._replace(packs=False)
        return build_schedule(self.program, self._backend.dtype, self._shares_rows, binding)

    def chunk_rows(self, data: Dataset) -> int:
        """How many rows of a data set to run at a time."""
        variant = self._variant(self._binding(data))
        variant.chunk_rows = variant.chunk_rows or self.rows_that_fit(variant.schedule)
        return variant.chunk_rows

    def rows_that_fit(self, schedule: Schedule) -> int:
        """The most rows whose values stay in cache, or more if the weights are larger than that."""
        backend = self._backend
        few, more = (plan_memory(schedule, rows).size for rows in (16, 32))
        on_cpu = _CACHE_BYTES * backend.threads + 2 * sum(x.nbytes for x in self.arrays.values())
        on_cpu *= _ROOM_IF_PACKED if schedule.binding.packs else 1
        room = _GPU_CHUNK_BYTES if backend.name == "cupy" else on_cpu
        fitting = (rows for rows in (1024, 256, 64, 16) if rows * (more - few) <= 16 * room)
        ranks = backend.ranks.size if schedule.shares_rows else 1
        return ranks * next(fitting, 4 if more - few <= _GPU_CHUNK_BYTES else 1)

    def executable(self, data: Dataset, rows: int, fixed_sizes: bool = False) -> Executable:
        """An executable with room for any `rows` rows of `data`, for the calling thread alone."""
        parameters, binding = self._parameters, self._binding(data, fixed_sizes)
        if rows == 1 and self.program.updates and not self._shares_rows:
            binding = binding._replace(one_row=True)
        variant = self._variant(binding)
        key = parameters.lock.slot(), self._capacity(variant, rows)
        if (executable := variant.executables.get(key)) is None:
            self._evict()
            executable = variant.executables[key] = self._backend.build(
                variant.schedule, self.arrays, key[1], parameters.prepared
            )
        return executable

    def _binding(self, data: Dataset, fixed_sizes: bool = False) -> Binding:
        """Sequences of many lengths share a binding, but each image size gets its own."""
        if not data.sizes:
            return _NO_SIZES
        longest = {name: int(each.max(initial=1)) for name, each in data.sizes.items()}
        ragged = self._first_sizes if data.has_lists else () if fixed_sizes else self._lengths
        return Binding.of(longest, ragged, packs=self._backend.name == "numpy")

    def _variant(self, binding: Binding) -> _Variant:
        if (variant := self._variants.get(binding)) is None:
            dtype, native = self._backend.dtype, self._backend.is_native
            rows = self.batch_size if self._backend.precision == "bfloat16" else 0
            schedule = build_schedule(self.program, dtype, self._shares_rows, binding, native, rows)
            # If several threads have built one, they all keep the first.
            variant = self._variants.setdefault(binding, _Variant(schedule))
        variant.last_use = next(self._clock)
        return variant

    def _capacity(self, variant: _Variant, rows: int) -> int:
        """A training step that needs much memory gets no more room than the next power of 2."""
        usual, tight = capacity_for(rows, self.batch_size), 1 << (rows - 1).bit_length()
        if tight >= usual - 1 or not self.program.updates:
            return usual
        if rows not in variant.capacities:
            is_large = plan_memory(variant.schedule, usual).size > _LARGE_STEP_BYTES
            built = (n for _, n in variant.executables if tight <= n <= usual)
            variant.capacities[rows] = min(built, default=tight) if is_large else usual
        return variant.capacities[rows]

    def _evict(self) -> None:
        """Drops what was compiled for the exact sizes that were used longest ago.

        A thread that still runs such an executable keeps it alive until it is done.
        """
        exact = [pair for pair in self._variants.copy().items() if pair[0].exact]
        exact.sort(key=lambda pair: -pair[1].last_use)
        held: dict[int, int] = {}  # bytes by array, so that shared arrays count once
        for age, (binding, variant) in enumerate(exact):
            for executable in variant.executables.copy().values():
                held |= {id(array): array.nbytes for array in executable.memory.allocations()}
            if age >= _MOST_EXACT_BINDINGS:
                self._variants.pop(binding, None)
            elif age and sum(held.values()) > _MOST_EXACT_BYTES:
                variant.executables = {}


class Programs:
    """The compiled programs of one model."""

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
        """An inference program that reads targets, in the form in which `data` has them."""
        return self.get(lower, batch_format_of(data), shares_rows=self._backend.ranks.shares_rows)

    def get(
        self, lower: Callable[..., Program], *arguments: Hashable, shares_rows: bool = False
    ) -> CompiledProgram:
        """The program `lower(graph, *arguments)`, compiled on the first call."""
        key = lower, arguments
        if key not in self._compiled:
            with self._lock:
                if key not in self._compiled:
                    self._compiled[key] = self.compile(lower(self._graph, *arguments), shares_rows)
        return self._compiled[key]

    def compile(
        self, program: Program, shares_rows: bool, other_arrays: Mapping[str, Array] = {}
    ) -> CompiledProgram:
        """Binds a program to the parameters and `other_arrays`. The caller keeps the result."""
        arrays = {**self._parameters.bindings(), **other_arrays}
        return CompiledProgram(
            program, arrays, self._parameters, self._backend, self._graph, shares_rows
        )


def batch_format_of(data: Dataset) -> BatchFormat:
    return BatchFormat(data.labels, data.row_weights is not None, data.folds is not None)


def _require_exact_indices(program: Program, backend: Backend) -> None:
    """Refuses more classes or positions than the model's float type can count exactly.

    Class numbers, `arange` and indices that are not given as integers are held as floats.
    """
    most = 2 ** (np.finfo(backend.dtype).nmant + 1)
    for x in program.tensors:
        counter = x.operands[1] if x.op == "take" else x
        source = counter.operands[0] if counter.op == "cast" else counter
        if x.op in ("iota", "take") and source.dtype == "float":
            size = typical(x.row_size if x.op == "iota" else x.operands[0].dims[0], 1)
            if size > most:
                raise SpecError(
                    f"{x.origin!r} tells {size:,} places or classes apart, and {backend.dtype} "
                    f"counts exactly only to {most:,}. Use float64, or "
                    "give the input the dtype int64."
                )
