"""Gets a data set to the GPU, where each step gathers its own batch from it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.cuda.records import c_type
from graphnet.ir import Array
from graphnet.runtime.executable import Inputs
from graphnet.runtime.gpu import copy_to_gpu, load_cupy

InputTypes = Mapping[str, np.dtype[Any]]

_SHARE_FOR_DATA = 0.5  # of the free memory, which leaves the rest for validation and passes
CHUNK_BYTES = 2**26  # Data that stays on the host is sent in chunks of this size.


class Chunk(NamedTuple):
    """Consecutive steps, and the device arrays that their rows are gathered from."""

    steps: range
    data: Inputs


def staged(data: Inputs, types: InputTypes) -> Inputs:
    """Copies all of the data to the device, or if it does not fit, returns it as it is."""
    cupy = load_cupy()
    free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    needed = sum(x.size * device_type(x, types[k]).itemsize for k, x in _on_host(data).items())
    if needed > free * _SHARE_FOR_DATA:
        return data
    return _on_device(data, types)


class Chunks:
    """Cuts steps into chunks. A step finds its rows at `order[start:]` in its chunk's data.

    Data on the device is one chunk. Data on the host is gathered there one chunk at a time, while
    the GPU still works on the chunk before.
    """

    def __init__(
        self, data: Inputs, order: NDArray[np.int64], rows: NDArray[np.int64], types: InputTypes
    ):
        self._data, self._source_order, self._types = data, order, types
        self._edges = np.concatenate([[0], np.cumsum(rows)])
        self._streams = bool(_on_host(data))
        self._length = len(rows)  # of a chunk, in steps
        self.order, self.starts = order, self._edges[:-1]
        if self._streams:
            step_bytes = sum(x[:1].nbytes for x in data.values()) * int(rows.max())
            self._length = max(1, CHUNK_BYTES // max(step_bytes, 1))
            firsts = np.arange(len(rows)) // self._length * self._length
            self.starts = self.starts - self.starts[firsts]
            self.order = np.arange((self.starts + rows).max())

    def __iter__(self) -> Iterator[Chunk]:
        for first in range(0, len(self.starts), self._length):
            steps, data = range(first, min(first + self._length, len(self.starts))), self._data
            if self._streams:
                rows = self._source_order[self._edges[steps.start] : self._edges[steps.stop]]
                data = {name: array[rows] for name, array in data.items()}
            yield Chunk(steps, _on_device(data, self._types))


def _on_host(data: Inputs) -> Inputs:
    return {name: array for name, array in data.items() if isinstance(array, np.ndarray)}


def device_type(array: Array, wanted: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which the device holds an input's data.

    An array keeps its own type if it is on the device already, or is narrow, as pixels are.
    """
    dtype: np.dtype[Any] = array.dtype
    is_wide = isinstance(array, np.ndarray) and dtype.itemsize >= wanted.itemsize
    return dtype if c_type(dtype) and dtype.isnative and not is_wide else wanted


def _on_device(data: Inputs, types: InputTypes) -> Inputs:
    def moved(array: Array, dtype: np.dtype[Any]) -> Array:
        if isinstance(array, np.ndarray):
            return copy_to_gpu(array, dtype)
        return load_cupy().asarray(array, dtype, order="C")

    return {name: moved(x, device_type(x, types[name])) for name, x in data.items()}
