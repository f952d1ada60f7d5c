"""A model's schedules and executables, each made on first use."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from graphnet import transforms
from graphnet.data import Dataset
from graphnet.errors import SpecError
from graphnet.graph import Graph
from graphnet.ir import Array
from graphnet.runtime import Backend, Executable, capacity_for
from graphnet.schedule import Schedule, build_schedule
from graphnet.schedule.memory import plan_memory
from graphnet.state.parameters import Parameters
from graphnet.state.train_state import TrainState
from graphnet.transforms import Feed, Program

_CACHE_BYTES = 2**21  # for each thread
_GPU_CHUNK_BYTES = 2**28

Purpose: TypeAlias = Literal[
    "evaluation", "curvature", "sampled_curvature", "gradients", "trace", "training"
]


@dataclass
class Compiled:
    """One program, bound to a model's arrays."""

    schedule: Schedule
    arrays: dict[str, Array]
    sweeps: int
    backend: Backend
    batch_size: int
    owner: Parameters
    writes: bool
    steps_a_call: dict[int, int] = field(default_factory=dict)  # for `fit`, by batch size
    _executables: dict[int, Executable] = field(default_factory=dict)
    _versions: dict[int, int] = field(default_factory=dict)  # of the arrays, as each last saw them

    @cached_property
    def chunk_rows(self) -> int:
        """How many rows of a data set to run at a time.

        Few enough that their values stay in cache, unless the weights are the greater traffic.
        """
        few, more = (plan_memory(self.schedule, rows).size for rows in (16, 32))
        on_cpu = _CACHE_BYTES * self.backend.threads + 2 * sum(
            x.nbytes for x in self.arrays.values()
        )
        room = _GPU_CHUNK_BYTES if self.backend.name == "cupy" else on_cpu
        fitting = (rows for rows in (1024, 256, 64, 16) if rows * (more - few) <= 16 * room)
        ranks = self.backend.ranks.size if self.schedule.shares_rows else 1
        return ranks * next(fitting, 4 if more - few <= _GPU_CHUNK_BYTES else 1)

    def executable(self, rows: int) -> Executable:
        """One with room for `rows` rows, for use at once."""
        capacity, owner = capacity_for(rows, self.batch_size), self.owner
        if (executable := self._executables.get(capacity)) is None:
            executable = self.backend.build(self.schedule, self.arrays, capacity)
            self._executables[capacity] = executable
        elif self.schedule.fixed and self._versions[capacity] != owner.version:
            executable.refresh()
        self._versions[capacity] = owner.version
        owner.version += self.writes
        return executable


class Programs:
    def __init__(self, graph: Graph, backend: Backend, arrays: Parameters, counters: TrainState):
        self._graph, self._backend, self._arrays, self._counters = graph, backend, arrays, counters
        self._train = graph.spec.train
        self._predictions: dict[tuple[tuple[str, ...], bool], Compiled] = {}
        self._with_loss: dict[tuple[Purpose, frozenset[str], bool], Compiled] = {}

    def prediction(self, nodes: tuple[str, ...], before_activation: bool = False) -> Compiled:
        key = nodes, before_activation
        if (compiled := self._predictions.get(key)) is None:
            program = transforms.lower_prediction(self._graph, nodes, before_activation)
            compiled = self._predictions[key] = self._compile(program)
        return compiled

    def with_loss(self, purpose: Purpose, data: Dataset) -> Compiled:
        """The program for data whose targets have the form that those of `data` have."""
        key = purpose, data.labels, data.row_weights is not None
        if (compiled := self._with_loss.get(key)) is None:
            program = self._lower(purpose, Feed(*key[1:]))
            compiled = self._with_loss[key] = self._compile(
                program, self._backend.ranks.shares_rows
            )
        return compiled

    def forget_updates(self) -> None:
        """For when the optimizer, or the set of masked arrays, has changed."""
        self._with_loss = {
            key: compiled
            for key, compiled in self._with_loss.items()
            if key[0] in ("evaluation", "curvature", "sampled_curvature")
        }

    def _lower(self, purpose: Purpose, feed: Feed) -> Program:
        graph = self._graph
        masked = frozenset(self._arrays.masks)
        optimizer = self._train.optimizers[self._counters.optimizer].plugin
        match purpose:
            case "evaluation":
                return transforms.lower_evaluation(graph, feed)
            case "curvature":
                return transforms.lower_curvature(graph, feed)
            case "sampled_curvature":
                return transforms.lower_sampled_curvature(graph, feed)
            case "gradients":
                return transforms.lower_gradients(graph, feed, masked, optimizer)
            case "trace":
                return transforms.lower_trace(graph, feed, optimizer)
            case "training":
                return transforms.lower_training(graph, feed, masked, optimizer)

    def _compile(self, program: Program, shares_rows: bool = False) -> Compiled:
        _require_exact_indices(program, self._backend)
        schedule = build_schedule(program, self._backend.dtype, shares_rows)
        arrays = self._arrays.bound_to(program, self._train.seed)
        size, writes = self._train.batch_size, bool(program.updates)
        return Compiled(schedule, arrays, program.sweeps, self._backend, size, self._arrays, writes)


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
