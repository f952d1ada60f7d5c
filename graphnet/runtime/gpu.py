"""Loads CuPy, and moves arrays to and from a GPU, whichever library made them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphnet.errors import BackendError
from graphnet.ir import Array, Dims

_GPU_MEMORY = (2, 13)  # DLPack's numbers for CUDA's own and its managed memory
_SLICE_BYTES = 2**24


def load_cupy() -> Any:
    """Returns the module, or raises a BackendError if CuPy or a GPU is missing."""
    try:
        import cupy
    except ImportError as error:
        raise BackendError(
            "the cupy backend needs CuPy, which cannot be imported. Run pip install "
            "'graphnet-compiler[cuda12]', or [cuda13] if nvidia-smi shows CUDA 13; or choose "
            "the numpy backend."
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()  # With no device it raises, and does not return 0.
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise BackendError(
            f"the cupy backend finds no GPU to use ({error}). Check that nvidia-smi lists one, "
            "with a CUDA version no older than CuPy's, and that CUDA_VISIBLE_DEVICES does not "
            "hide it; or choose the numpy backend."
        ) from error
    return cupy


def is_usable() -> bool:
    try:
        load_cupy()
    except BackendError:
        return False
    return True


@contextmanager
def device_memory() -> Iterator[None]:
    """Turns CuPy's error for a failed allocation into a BackendError with advice."""
    try:
        yield
    except load_cupy().cuda.memory.OutOfMemoryError as error:
        raise BackendError(
            f"the GPU has too little free memory ({error}). Use a smaller batch size or model, "
            "or end other processes that nvidia-smi lists."
        ) from error


def is_on_gpu(value: Any) -> bool:
    """Whether `value` is an array in GPU memory, of any library that offers DLPack."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    try:
        return value.__dlpack_device__()[0] in _GPU_MEMORY
    except TypeError:  # Arrow raises this for text, which DLPack cannot hold.
        return False


def as_cupy(value: object) -> Array:
    """A CuPy view of an array on the GPU, which is safe to use on CuPy's current stream."""
    cupy = load_cupy()
    return value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)


@device_memory()
def empty_on_gpu(shape: Dims, dtype: DTypeLike) -> Array:
    return load_cupy().empty(shape, dtype)


def copy_to_gpu(array: NDArray[Any], dtype: DTypeLike) -> Array:
    """Makes a contiguous copy on the GPU, a slice of rows at a time.

    `cupy.asarray` would pin up to twice the array's size in host memory, and keep that.
    """
    copy = empty_on_gpu(array.shape, dtype)
    step = max(_SLICE_BYTES * len(array) // max(copy.nbytes, 1), 1)
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        copy[rows].set(np.ascontiguousarray(array[rows], dtype))
    return copy


def on_host(array: Array) -> NDArray[Any]:
    """Returns a NumPy array as it is, and a CuPy array as a NumPy copy."""
    values: NDArray[Any] = array.get() if hasattr(array, "get") else array
    return values
