"""Stands in for `nvmath.bindings.cublas`: the same signatures, on column-major matrices."""

import ctypes
from dataclasses import dataclass
from enum import IntEnum
from operator import index

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphnet.ir.dtypes import bfloat16_bits, bfloat16_values
from tests.cuda.emulation.compiler import runtime
from tests.cuda.emulation.machine import Stream, is_capturing, machine, refuse_in_capture


class cuBLASError(Exception):
    pass


class Operation(IntEnum):
    N = 0
    T = 1


class Math(IntEnum):
    DEFAULT_MATH = 0
    TF32_TENSOR_OP_MATH = 3


class ComputeType(IntEnum):
    COMPUTE_32F_FAST_16BF = 75


class GemmAlgo(IntEnum):
    DEFAULT = -1


@dataclass
class _Handle:
    stream: int = 0
    workspace: tuple | None = None
    mode: Math = Math.DEFAULT_MATH
    is_warm: bool = False


_handles = {}


def create():
    refuse_in_capture("making a cuBLAS handle")
    handle = _Handle()
    _handles[id(handle)] = handle
    return id(handle)


def set_stream(handle, stream_id):
    _handles[handle].stream, _handles[handle].workspace = index(stream_id), None


def set_workspace(handle, workspace, workspace_size_in_bytes):
    _require(workspace % 256 == 0, "the workspace is not aligned")
    _handles[handle].workspace = index(workspace), index(workspace_size_in_bytes)


def set_math_mode(handle, mode):
    _handles[handle].mode = Math(mode)


def _functions(dtype, rounded=np.asarray):
    def gemm(handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        batched(handle, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)

    def batched(
        handle, transa, transb, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b, beta, c, ldc,
        stride_c, batch_count,
    ):  # fmt: skip
        state = _handles[handle]
        if not all(-(2**31) <= index(x) < 2**31 for x in (m, n, k, lda, ldb, ldc, batch_count)):
            raise OverflowError("value too large to convert to int")
        _require(min(m, n, k, batch_count) > 0, "an empty product is not known to write anything")
        if is_capturing():
            _require(state.workspace and state.is_warm, "cuBLAS would allocate during capture")
        state.is_warm, workspace = True, state.workspace
        machine.math_modes.add(state.mode)
        machine.counts["products"] += 1
        _require(not any(runtime().holds(x, 1) for x in (alpha, beta)), "scalars are on the host")
        factor, kept = (_memory(address, 1, dtype)[0].item() for address in (alpha, beta))

        def run():
            _require(not workspace or runtime().holds(*workspace), "the workspace has been freed")
            left = _matrices(a, transa, (batch_count, m, k), lda, stride_a, dtype)
            right = _matrices(b, transb, (batch_count, k, n), ldb, stride_b, dtype)
            result = _matrices(c, Operation.N, (batch_count, m, n), ldc, stride_c, dtype)
            _require(not any(np.may_share_memory(result, x) for x in (left, right)), "in place")
            _require(batch_count == 1 or _are_apart(result), "the results overlap")
            with np.errstate(all="ignore"):
                result[...] = factor * (rounded(left) @ rounded(right)) + (
                    kept * result if kept else 0
                )

        Stream.at(state.stream).queue(run)

    return gemm, batched


sgemm, sgemm_strided_batched = _functions(np.dtype(np.float32))
dgemm, dgemm_strided_batched = _functions(np.dtype(np.float64))
_, _in_bfloat16 = _functions(
    np.dtype(np.float32), lambda x: bfloat16_values(np, bfloat16_bits(np, x))
)


def gemm_ex(
    handle, transa, transb, m, n, k, alpha, a, atype, lda, b, btype, ldb, beta, c, ctype, ldc,
    compute_type, algo,
):  # fmt: skip
    gemm_strided_batched_ex(
        handle, transa, transb, m, n, k, alpha, a, atype, lda, 0, b, btype, ldb, 0, beta, c, ctype,
        ldc, 0, 1, compute_type, algo,
    )  # fmt: skip


def gemm_strided_batched_ex(
    handle, transa, transb, m, n, k, alpha, a, atype, lda, stride_a, b, btype, ldb, stride_b, beta,
    c, ctype, ldc, stride_c, batch_count, compute_type, algo,
):  # fmt: skip
    _require(atype == btype == ctype == 0, "only float32 matrices are emulated")
    ComputeType(compute_type), GemmAlgo(algo)
    _in_bfloat16(
        handle, transa, transb, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b, beta, c, ldc,
        stride_c, batch_count,
    )  # fmt: skip


def _matrices(address, operation, shape, leading, stride, dtype):
    """op(A) for each A of the batch. A[i, j] lies at i + j · leading."""
    count, lines, columns = shape
    if Operation(operation) is Operation.T:
        stored = _matrices(address, Operation.N, (count, columns, lines), leading, stride, dtype)
        return stored.transpose(0, 2, 1)
    _require(leading >= max(1, lines), f"a leading dimension of {leading} for {lines} lines")
    _require(index(stride) >= 0 and address % dtype.itemsize == 0, "a bad stride or address")
    size = (count - 1) * stride + (columns - 1) * leading + lines
    _require(runtime().holds(address, size * dtype.itemsize), "a matrix outside device memory")
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    return as_strided(_memory(address, size, dtype), shape, strides)


def _are_apart(matrices):
    places = np.tensordot(matrices.strides, np.indices(matrices.shape), 1)
    return np.unique(places).size == matrices.size


def _memory(address, size, dtype):
    return np.frombuffer((ctypes.c_char * (size * dtype.itemsize)).from_address(address), dtype)


def _require(condition, why):
    if not condition:
        raise cuBLASError(f"INVALID_VALUE (7): {why}")
