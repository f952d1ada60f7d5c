"""Runs an all-reduce kernel, on any backend."""

from math import inf, nan

from graphnet.ir import Array, Tensor
from graphnet.runtime.memory import Memory
from graphnet.schedule import Kernel


def run_all_reduce(kernel: Kernel, memory: Memory) -> dict[Tensor, Array]:
    """Returns the values that it read and made."""
    [bucket] = kernel.tensors
    values = {tensor: memory.buffer(tensor) for tensor in (*bucket.operands, bucket)}
    buffer = values[bucket][0]
    memory.xp.concatenate([values[part].ravel() for part in bucket.operands], out=buffer)
    if bucket.attrs["combine"] == "sum":
        memory.ranks.all_reduce(buffer, "sum")
    else:
        _take_maxima(buffer, memory)
    return values


def _take_maxima(buffer: Array, memory: Memory) -> None:
    """MPI's maximum may keep a NaN on one rank and lose it on another, so NaNs go as flags."""
    xp, is_nan = memory.xp, buffer != buffer
    both = xp.concatenate([xp.where(is_nan, -inf, buffer), is_nan.astype(memory.dtype)])
    memory.ranks.all_reduce(both, "max")
    buffer[...] = xp.where(both[len(buffer) :] > 0, nan, both[: len(buffer)])
