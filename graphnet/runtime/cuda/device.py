"""Loads CuPy, and explains what stands between it and a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graphnet.errors import BackendError


def load_cupy() -> Any:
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
    """Stands around whatever may allocate on the GPU."""
    try:
        yield
    except load_cupy().cuda.memory.OutOfMemoryError as error:
        raise BackendError(
            f"the GPU has too little free memory ({error}). Use a smaller batch size or model, "
            "or end other processes that nvidia-smi lists."
        ) from error
