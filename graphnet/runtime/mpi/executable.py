"""Runs a schedule on one rank's share of each batch, and looks like one that runs on all."""

from collections.abc import Iterable
from typing import Any, final
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import BackendError
from graphnet.ir import Array
from graphnet.ir.ragged import Ragged
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.executable import Executable, Inputs
from graphnet.runtime.gpu import on_host
from graphnet.runtime.memory import assign
from graphnet.runtime.mpi.communicator import MpiRanks
from graphnet.runtime.mpi.shares import Rows, Shard, computed_by, edges, is_large
from graphnet.schedule import Kernel

_ROWS_COMPARED = 4  # of the data, to notice that ranks were given different rows


@final
class SharedExecutable(Executable):
    """Every rank passes the same whole batches and parameters, and gets the same whole results."""

    def __init__(self, own: Executable, ranks: MpiRanks):
        self._own, self._ranks = own, ranks
        super().__init__(own.schedule, own.memory)
        self.memory.ranks = ranks
        self.capacity *= ranks.size
        self._topic = "train" if self.schedule.update else "measure the model"
        buffers = [kernel.shape for kernel in self.schedule.kernels if kernel.all_reduces]
        arrays = sorted((name, x.shape, x.dtype.name) for name, x in self.memory.arrays.items())
        self._checksum = crc32(repr((buffers, arrays)).encode())
        self._counts: list[int] = []  # each rank's rows in the last run
        self._must_copy_arrays = bool(self.schedule.update)

    def run(self, inputs: Inputs, params: RuntimeParams) -> bool:
        bounds = edges(params.rows, self._ranks.size)
        start, stop = bounds[self._ranks.rank : self._ranks.rank + 2].tolist()
        self._counts = np.diff(bounds).tolist()
        share = {name: inputs[name][start:stop] for name in self._needed(inputs)}
        own = params._replace(rows=stop - start, row_offset=params.row_offset + start)
        with self._ranks.together(self._topic, self._details(inputs, [np.array(params)])):
            self._copy_arrays_of_first()
            return self._own.run(share, own)

    def result(self, name: str) -> Array:
        result = self._own.result(name)
        if not self.schedule.results[name].batched:
            return result
        with self._ranks.together(self._topic):
            if isinstance(result, Ragged | list):
                rows = [row for part in self._ranks.all_gather(list(result)) for row in part]
                return rows if isinstance(result, list) else Ragged.of(rows)
            return self._ranks.gather(on_host(result), self._counts)

    def stage(self, data: Inputs) -> Inputs:
        self._must_copy_arrays = True
        data = {name: data[name] for name in self._needed(data)}
        return data if is_large(data) else self._own.stage(data)

    def compile(self, staged: Inputs | None = None) -> None:
        """Large data arrives a chunk at a time, so a chunk of no rows gives its types."""
        if staged is not None and is_large(staged):
            staged = self._own.stage({name: array[:0] for name, array in staged.items()})
        self._own.compile(staged)

    def run_batches(self, data: Inputs, order: Rows, params: NDArray[np.void]) -> NDArray[Any]:
        ranks, sizes = self._ranks, params["rows"]
        order, bounds = order[: sizes.sum()], edges(sizes, ranks.size)
        own = params.copy()
        own["rows"] = np.diff(bounds)[:, ranks.rank]
        own["row_offset"] += bounds[:, ranks.rank]
        with ranks.together(self._topic, self._details(data, [params, order])):
            self._copy_arrays_of_first()
            if is_large(data):
                return self._run_on_shard(Shard(data, ranks), order, sizes, own)
            is_own = computed_by(sizes, ranks.size) == ranks.rank
            return self._own.run_batches(data, order[is_own], own)

    def run_kernel(self, kernel: Kernel, params: RuntimeParams) -> None:
        raise BackendError("single kernels cannot be run on several ranks. Leave out comm.")

    def _run(self, params: RuntimeParams) -> bool:
        return self._own._run(params)

    def _needed(self, given: Inputs) -> Iterable[str]:
        """The inputs of a program with rows of different lengths are derived from those given."""
        return given if self.schedule.binding.capacities else self._inputs

    def _run_on_shard(
        self, shard: Shard, order: Rows, sizes: Rows, own: NDArray[np.void]
    ) -> NDArray[np.float64]:
        losses: list[float] = []
        for steps, rows in shard.chunks(sizes):
            data, own_order = shard.fetch(order[rows], sizes[steps])
            losses.extend(self._own.run_batches(data, own_order, own[steps]))
            if len(losses) < steps.stop:
                break
        return np.array(losses)

    def _copy_arrays_of_first(self) -> None:
        """Ranks that started apart would stay apart, since they only share gradients."""
        if self._must_copy_arrays:
            for _, array in sorted(self.memory.arrays.items()):
                values = on_host(array)
                self._ranks.broadcast(values)
                assign(array, values)
            self._must_copy_arrays = False

    def _details(self, data: Inputs, settings: Iterable[NDArray[Any]]) -> int:
        """A checksum of the schedule, the settings and a few rows, which the ranks compare."""
        checksum = self._checksum
        samples = (data[name] for name in sorted(self._needed(data)))
        for array in (*settings, *(x[:: len(x) // _ROWS_COMPARED + 1] for x in samples)):
            values = array.values if isinstance(array, Ragged) else on_host(array)
            checksum = crc32(values.tobytes(), checksum)
        return checksum
