"""A GPU made of a CPU, so that the CUDA backend's own host code and kernels can be tested.

Only CuPy and the cuBLAS bindings are replaced. The stand-ins follow CuPy 14.3 and nvmath-python
1.1, and refuse whatever those refuse or leave undefined.
"""

import shutil
import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import pytest

from tests.cuda.emulation import arrays, cublas, kernels
from tests.cuda.emulation.machine import (
    CUDARuntimeError,
    OutOfMemoryError,
    Stream,
    get_current_stream,
    machine,
    reset,
)


def _device_count():
    if not machine.has_driver:
        raise CUDARuntimeError(
            "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime "
            "version"
        )
    return 1


cupy = ModuleType("cupy")
vars(cupy).update(
    {name: arrays.Function(name) for name in arrays.FUNCTIONS},
    **{name: getattr(arrays, name) for name in ("asarray", "empty", "from_dlpack", "ndarray")},
    **{name: getattr(arrays.np, name) for name in arrays.TYPES},
    RawModule=kernels.RawModule,
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    cuda=SimpleNamespace(
        Stream=Stream,
        get_current_stream=get_current_stream,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            getDevice=lambda: 0,
            getDeviceCount=_device_count,
            memGetInfo=lambda: (machine.capacity - machine.used, machine.capacity),
        ),
    ),
)


@contextmanager
def emulated_gpu():
    if not shutil.which("g++"):
        pytest.skip("emulating a GPU needs g++")
    reset()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setitem(sys.modules, "nvmath.bindings", SimpleNamespace(cublas=cublas))
        yield machine
    assert not machine.overruns
