"""Arrays that are already on a GPU, whichever library made them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphnet.ir import Array, Dims
from graphnet.runtime.cuda.device import device_memory, load_cupy

_GPU_MEMORY = (2, 13)  # DLPack's numbers for CUDA's own and its managed memory
_SLICE_BYTES = 2**24


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    try:
        return value.__dlpack_device__()[0] in _GPU_MEMORY
    except TypeError:  # Arrow's answer for text, which DLPack cannot hold
        return False


def as_cupy(value: object) -> Array:
    """The same memory, safe to use on CuPy's current stream."""
    cupy = load_cupy()
    return value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)


@device_memory()
def empty_on_gpu(shape: Dims, dtype: DTypeLike) -> Array:
    return load_cupy().empty(shape, dtype)


def copy_to_gpu(array: NDArray[Any], dtype: DTypeLike) -> Array:
    """A contiguous copy, made a slice of rows at a time.

    `cupy.asarray` would pin up to twice the array's size in host memory, and keep that.
    """
    copy = empty_on_gpu(array.shape, dtype)
    step = max(_SLICE_BYTES * len(array) // max(copy.nbytes, 1), 1)
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        copy[rows].set(np.ascontiguousarray(array[rows], dtype))
    return copy


def on_host(array: Array) -> NDArray[Any]:
    """A NumPy array as it is, or a copy of a CuPy one."""
    return array if isinstance(array, np.ndarray) else array.get()
