"""Gets each batch from a data set to the arena, with no help from the host at each step."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.cuda.elementwise import THREADS
from graphnet.codegen.cuda.records import c_type
from graphnet.codegen.cuda.source import Source
from graphnet.codegen.cuda.sweep import blocks_for
from graphnet.codegen.cuda.task import Task
from graphnet.ir import Array, Tensor
from graphnet.runtime.cuda.arrays import copy_to_gpu
from graphnet.runtime.cuda.launcher import Launcher, Replay
from graphnet.runtime.executable import Inputs
from graphnet.runtime.memory import Memory
from graphnet.schedule.nesting import Pointer

_SHARE_FOR_DATA = 0.5  # of the free memory; the rest is for validation and passes
STRETCH_BYTES = 2**26  # sent at a time, of data that stays on the host


class Stretch(NamedTuple):
    """Consecutive steps, and the device arrays that their rows are gathered from."""

    steps: range
    data: Inputs


def staged(data: Inputs, memory: Memory) -> Inputs:
    """All of the data on the device, unless it does not fit."""
    cupy = memory.xp
    free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    needed = sum(x.size * _device_type(x, memory).itemsize for x in _on_host(data))
    if needed > free * _SHARE_FOR_DATA:
        return data
    return {name: _on_device(array, memory) for name, array in data.items()}


class Route:
    """Where each step finds its rows: at `order[start:]` in the data of its stretch.

    Data on the device is one stretch. Data on the host is gathered there, a stretch at a time,
    while the GPU still works on the stretch before.
    """

    def __init__(
        self, data: Inputs, order: NDArray[np.int64], rows: NDArray[np.int64], memory: Memory
    ):
        self._data, self._wanted, self._memory = data, order, memory
        self._edges = np.concatenate([[0], np.cumsum(rows)])
        self._streams = bool(_on_host(data))
        self._length = len(rows)  # of a stretch, in steps
        self.order, self.starts = order, self._edges[:-1]
        if self._streams:
            step_bytes = sum(x[:1].nbytes for x in data.values()) * int(rows.max())
            self._length = max(1, STRETCH_BYTES // max(step_bytes, 1))
            firsts = np.arange(len(rows)) // self._length * self._length
            self.starts = self.starts - self.starts[firsts]
            self.order = np.arange((self.starts + rows).max())

    def __iter__(self) -> Iterator[Stretch]:
        for first in range(0, len(self.starts), self._length):
            steps, data = range(first, min(first + self._length, len(self.starts))), self._data
            if self._streams:
                rows = self._wanted[self._edges[steps.start] : self._edges[steps.stop]]
                data = {name: array[rows] for name, array in data.items()}
            yield Stretch(steps, {name: _on_device(x, self._memory) for name, x in data.items()})


class Feeder:
    """A step that begins by gathering its own batch, from data of fixed types."""

    def __init__(
        self,
        launcher: Launcher,
        step: Replay,
        inputs: Mapping[str, Tensor],
        data: Inputs,
        memory: Memory,
    ):
        source = Source(memory.dtype)
        tasks = {
            name: gather_task(x, data[name].dtype, memory.capacity) for name, x in inputs.items()
        }
        kernel = source.add([[task] for task in (frame_task(), *tasks.values())])
        # The kernel orders its tasks as it likes. After each target's address comes its source's.
        self._places = {name: kernel.arguments.index(Pointer(x)) + 1 for name, x in inputs.items()}
        self._addresses = launcher.addresses(kernel.arguments)
        self._table = memory.xp.empty(len(self._addresses), np.int64)
        gather = launcher.kernel_call(launcher.compile(source), kernel, self._table)
        self.step = Replay(launcher, [gather, *step.calls])

    def aim_at(self, data: Mapping[str, Array]) -> None:
        for name, place in self._places.items():
            self._addresses[place] = data[name].data.ptr
        self._table.set(self._addresses)


def frame_task() -> Task:
    code = "  if (threadIdx.x == 0) state->frame = at<Batch>(state->batches)[state->made].frame;\n"
    return Task(code, 1, [], [], [])


def gather_task(tensor: Tensor, dtype: np.dtype[Any], capacity: int) -> Task:
    size, source = tensor.row_size, c_type(dtype)
    blocks = blocks_for(size * capacity)
    code = f"""\
  const Batch* batch = at<Batch>(state->batches) + state->made;
  const long long* order = at<long long>(state->order) + batch->start;
  const long long count = batch->frame.rows * {size};
  real* target = at<real>(arguments[0]);
  const {source}* source = at<{source}>(arguments[1]);
  for (long long k = block * {THREADS} + threadIdx.x; k < count; k += {blocks * THREADS})
    target[k] = source[order[k / {size}] * {size} + k % {size}];
"""
    return Task(code, blocks, [Pointer(tensor), 0], [], [])


def _on_host(data: Inputs) -> list[NDArray[Any]]:
    return [array for array in data.values() if isinstance(array, np.ndarray)]


def _device_type(array: Array, memory: Memory) -> np.dtype[Any]:
    """What is on the device stays as it is, and so does what is narrow, such as pixels."""
    dtype: np.dtype[Any] = array.dtype
    is_wide = isinstance(array, np.ndarray) and dtype.itemsize >= memory.dtype.itemsize
    return dtype if c_type(dtype) and dtype.isnative and not is_wide else memory.dtype


def _on_device(array: Array, memory: Memory) -> Array:
    dtype = _device_type(array, memory)
    if isinstance(array, np.ndarray):
        return copy_to_gpu(array, dtype)
    return memory.xp.asarray(array, dtype, order="C")
