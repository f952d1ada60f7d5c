"""Generates CUDA C, and replays it with cuBLAS's products as one CUDA graph a step."""

from graphnet.backends.cuda.arrays import as_cupy, empty_on_gpu, is_on_gpu, on_host
from graphnet.backends.cuda.device import device_memory, is_usable, load_cupy
from graphnet.backends.cuda.executable import CudaExecutable, DeviceInterpreter
from graphnet.backends.cuda.plan import emit_cuda

__all__ = [
    "CudaExecutable",
    "DeviceInterpreter",
    "as_cupy",
    "device_memory",
    "emit_cuda",
    "empty_on_gpu",
    "is_on_gpu",
    "is_usable",
    "load_cupy",
    "on_host",
]
