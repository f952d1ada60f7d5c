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
    """One for each GPU, never destroyed: that synchronises, and so would spoil a capture."""
    try:
        return int(cublas.create())
    except (cublas.cuBLASError, RuntimeError) as error:  # The second, if it finds no library.
        raise BackendError(
            f"cuBLAS cannot start ({error}). If nvidia-smi shows the GPU's memory full, end other "
            "processes. If not, run pip install 'graphnet-compiler[cuda12]', or [cuda13]."
        ) from error


class Blas:
    def __init__(self, cupy: Any, dtype: np.dtype[Any], tf32: bool):
        from nvmath.bindings import cublas

        self._cupy, self._cublas = cupy, cublas
        with _handle_lock:
            self._handle = _handle(cublas, cupy.cuda.runtime.getDevice())
        self._mode = cublas.Math.TF32_TENSOR_OP_MATH if tf32 else cublas.Math.DEFAULT_MATH
        self._name = "sgemm" if dtype == np.float32 else "dgemm"
        self._one, self._zero = np.ones(1, dtype), np.zeros(1, dtype)  # read on the host
        self._workspace = cupy.empty(_WORKSPACE_BYTES, np.uint8)

    @contextmanager
    def on_current_stream(self) -> Iterator[None]:
        cublas, handle = self._cublas, self._handle
        with _handle_lock:
            cublas.set_stream(handle, self._cupy.cuda.get_current_stream().ptr)
            # After the stream, because setting that discards the workspace.
            cublas.set_workspace(handle, self._workspace.data.ptr, _WORKSPACE_BYTES)
            cublas.set_math_mode(handle, self._mode)
            try:
                yield
            finally:
                cublas.set_stream(handle, 0)  # The handle outlives the stream and the workspace.

    def multiply(self, gemm: Gemm, sizes: list[int], address: Callable[[Argument], int]) -> None:
        """cuBLAS reads by columns, so to it each matrix is the transpose: Cᵀ = Bᵀ · Aᵀ."""
        batch, rows, columns, k = sizes
        a, b, c, m, n = gemm.right, gemm.left, gemm.result, columns, rows
        if c.transposed:
            a, b, m, n = b, a, n, m
        operation = self._cublas.Operation
        operations = [operation.N if x.transposed == c.transposed else operation.T for x in (a, b)]
        is_batched, cublas = batch > 1, self._cublas
        name, types, how = self._name + "_strided_batched" * is_batched, [], []
        if gemm.precision == "bfloat16":
            name, types = f"gemm{'_strided_batched' * is_batched}_ex", [_CUDA_R_32F]
            how = [cublas.ComputeType.COMPUTE_32F_FAST_16BF, cublas.GemmAlgo.DEFAULT]

        def place(matrices: Matrices) -> list[int]:
            return [address(matrices.buffer), *types, matrices.leading] + [
                matrices.stride
            ] * is_batched

        call = getattr(cublas, name)
        product = [self._one.ctypes.data, *place(a), *place(b)]
        result = [self._zero.ctypes.data, *place(c)]
        call(self._handle, *operations, m, n, k, *product, *result, *[batch] * is_batched, *how)
