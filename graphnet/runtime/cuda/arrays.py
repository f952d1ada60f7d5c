"""Arrays that are already on a GPU, whichever library made them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphnet.ir import Array, Dims
from graphnet.runtime.cuda.device import device_memory, load_cupy

_GPU_MEMORY = (2, 13)  # DLPack's numbers for CUDA's own and its managed memory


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


def on_host(array: Array) -> NDArray[Any]:
    """A NumPy array as it is, or a copy of a CuPy one."""
    return array if isinstance(array, np.ndarray) else array.get()
