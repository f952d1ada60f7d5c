"""Runs the GPU's Plan, as one CUDA graph a step.

`executable` loads the code generator, so only the cupy backend imports it.
"""

from graphnet.runtime.cuda.arrays import as_cupy, empty_on_gpu, is_on_gpu, on_host
from graphnet.runtime.cuda.device import device_memory, is_usable, load_cupy

__all__ = [
    "as_cupy",
    "device_memory",
    "empty_on_gpu",
    "is_on_gpu",
    "is_usable",
    "load_cupy",
    "on_host",
]
