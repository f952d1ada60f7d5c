"""Generates CUDA C, and replays it with cuBLAS's products as one CUDA graph a step."""

from graphnet.codegen.cuda.plan import emit_cuda
from graphnet.runtime.cuda.arrays import as_cupy, empty_on_gpu, is_on_gpu, on_host
from graphnet.runtime.cuda.device import device_memory, is_usable, load_cupy
from graphnet.runtime.cuda.executable import CudaExecutable, DeviceInterpreter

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
