"""Calls cuBLAS through nvmath-python, since CuPy refuses its own calls during stream capture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from graphnet.codegen.cuda.products import Gemm, Matrices
from graphnet.codegen.cuda.task import Argument
from graphnet.errors import BackendError
from graphnet.system import Lock

# Without a workspace of ours, cuBLAS would allocate during capture. This size suits an H100.
_WORKSPACE_BYTES = 32 * 2**20
_CUDA_R_32F = 0  # of cudaDataType

_handle_lock = Lock()


@cache
def _handle(cublas: Any, device: int) -> int:
    """One handle for each GPU. It is never destroyed, since that would break another's capture."""
    try:
        return int(cublas.create())
    except (cublas.cuBLASError, RuntimeError) as error:  # RuntimeError means a missing library.
        raise BackendError(
            f"cuBLAS cannot start ({error}). If nvidia-smi shows the GPU's memory full, end other "
            "processes. If not, run pip install 'graphnet-compiler[cuda12]', or [cuda13]."
        ) from error


class Blas:
    """Runs a Plan's `Gemm` calls, with a workspace of its own."""

    def __init__(self, cupy: Any, dtype: np.dtype[Any], tf32: bool):
        from nvmath.bindings import cublas

        self._cupy, self._cublas = cupy, cublas
        with _handle_lock:
            self._handle = _handle(cublas, cupy.cuda.runtime.getDevice())
        self._mode = cublas.Math.TF32_TENSOR_OP_MATH if tf32 else cublas.Math.DEFAULT_MATH
        self._name = "sgemm" if dtype == np.float32 else "dgemm"
        # cuBLAS reads these on the host.
        self._one, self._zero = np.ones(1, dtype), np.zeros(1, dtype)
        self._workspace = cupy.empty(_WORKSPACE_BYTES, np.uint8)

    @contextmanager
    def on_current_stream(self) -> Iterator[None]:
        """Sets up the shared handle for the calls of `multiply` inside the block."""
        cublas, handle = self._cublas, self._handle
        with _handle_lock:
            cublas.set_stream(handle, self._cupy.cuda.get_current_stream().ptr)
            # Setting the stream discards the workspace, so this comes second.
            cublas.set_workspace(handle, self._workspace.data.ptr, _WORKSPACE_BYTES)
            cublas.set_math_mode(handle, self._mode)
            try:
                yield
            finally:
                cublas.set_stream(handle, 0)  # The handle outlives the stream and the workspace.

    def multiply(self, gemm: Gemm, sizes: list[int], address: Callable[[Argument], int]) -> None:
        """Queues one product. `sizes` are its batch, M, N and K for the current rows.

        cuBLAS is column-major, so it sees each matrix as its transpose, and computes Cᵀ = Bᵀ · Aᵀ.
        """
        batch, rows, columns, k = sizes
        a, b, c, m, n = gemm.right, gemm.left, gemm.result, columns, rows
        if c.transposed:
            a, b, m, n = b, a, n, m
        cublas, is_batched, rounds = self._cublas, batch > 1, gemm.precision == "bfloat16"

        def operation(x: Matrices) -> int:
            return int(cublas.Operation.N if x.transposed == c.transposed else cublas.Operation.T)

        def matrix(x: Matrices) -> list[int]:
            element_type = [_CUDA_R_32F] if rounds else []
            stride = [x.stride] if is_batched else []
            return [address(x.buffer), *element_type, x.leading, *stride]

        name = "gemm" if rounds else self._name
        arguments = [operation(a), operation(b), m, n, k]
        arguments += [self._one.ctypes.data, *matrix(a), *matrix(b)]
        arguments += [self._zero.ctypes.data, *matrix(c)]
        if is_batched:
            name += "_strided_batched"
            arguments.append(batch)
        if rounds:
            name += "_ex"
            arguments += [cublas.ComputeType.COMPUTE_32F_FAST_16BF, cublas.GemmAlgo.DEFAULT]
        getattr(cublas, name)(self._handle, *arguments)
