"""Runs a kernel with one array call for each primitive. It is the reference for generated code."""

from collections.abc import Iterable, Iterator
from itertools import groupby, product

import numpy as np

from graphnet.ir import Array, Kind, Tensor, apply
from graphnet.ir.dtypes import bfloat16_bits, bfloat16_values, numpy_dtype
from graphnet.ir.primitives.attention import ALONG_KEYS, attend, decomposed
from graphnet.ir.primitives.views import slices
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.memory import Memory
from graphnet.schedule import Kernel, Phase
from graphnet.schedule.kernel import read_operands
from graphnet.schedule.views import buffer_of


def interpret(
    kernel: Kernel, memory: Memory, params: RuntimeParams, iteration: int = 0
) -> dict[Tensor, Array]:
    """Runs one kernel, and returns every value that it read or computed.

    For a kernel in a loop, `iteration` is the loop's index.
    """
    if kernel.all_reduces:
        return _all_reduce(kernel, memory)
    evaluation = _Evaluation(kernel, memory, params, iteration)
    with np.errstate(all="ignore"):  # The guard deals with what is not finite.
        for tensor in kernel.tensors:
            evaluation.value(tensor)
    for tensor in kernel.outputs:
        evaluation.store(tensor, memory.value(buffer_of(tensor), params.rows))
    for name, tensor in kernel.writes.items():
        evaluation.store(tensor, memory.arrays[name][None])
    return evaluation.values


def in_execution_order(kernels: Iterable[Kernel], memory: Memory) -> Iterator[tuple[int, Kernel]]:
    """Yields the loop's index and the kernel, for each time that a kernel runs."""
    for loop, group in groupby(kernels, lambda kernel: kernel.loop):
        yield from product(memory.iterations(loop), list(group))


def interpret_all(kernels: Iterable[Kernel], memory: Memory, params: RuntimeParams) -> None:
    for iteration, kernel in in_execution_order(kernels, memory):
        interpret(kernel, memory, params, iteration)


def _all_reduce(kernel: Kernel, memory: Memory) -> dict[Tensor, Array]:
    """Runs an all-reduce kernel, and returns the values that it read and made."""
    [bucket], xp = kernel.tensors, memory.xp
    values = {tensor: memory.buffer(tensor) for tensor in (*bucket.operands, bucket)}
    buffer = values[bucket][0]
    xp.concatenate([values[part].ravel() for part in bucket.operands], out=buffer)
    if bucket.attrs["combine"] == "sum":
        memory.ranks.all_reduce(buffer, "sum")
        return values
    # MPI's maximum may keep a NaN on one rank and lose it on another, so NaNs are sent as flags.
    is_nan = buffer != buffer
    both = xp.concatenate([xp.where(is_nan, -np.inf, buffer), is_nan.astype(memory.dtype)])
    memory.ranks.all_reduce(both, "max")
    buffer[...] = xp.where(both[len(buffer) :] > 0, np.nan, both[: len(buffer)])
    return values


class _Evaluation:
    """The values of one kernel's tensors. Each has a leading axis: its lead, or else size 1."""

    def __init__(self, kernel: Kernel, memory: Memory, params: RuntimeParams, iteration: int = 0):
        self._memory, self._params, self._iteration = memory, params, iteration
        self.values: dict[Tensor, Array] = {}
        for tensor in kernel.reads:
            value = memory.value(tensor, params.rows)
            if tensor.dtype == "bfloat16":
                value = bfloat16_values(memory.xp, value)
            # A plugin's function must neither change the arena nor keep a view of it.
            self.values[tensor] = value.copy() if kernel.calls_host else value

    def value(self, tensor: Tensor) -> Array:
        """Operands come first, so this recurses only through views and generated leaves."""
        if tensor not in self.values:
            self.values[tensor] = self._computed(tensor, *map(self.value, read_operands(tensor)))
        return self.values[tensor]

    def store(self, tensor: Tensor, buffer: Array) -> None:
        value = self.values[tensor]
        where: tuple[object, ...] = (...,)
        if tensor.op == "put":
            where = (0, self.values[tensor.operands[1]].clip(0, tensor.dims[0] - 1))
        elif tensor.op == "place":
            dims = tensor.operands[0].dims
            rows, *within = slices(tensor.attrs["starts"], tensor.attrs["steps"], dims)
            where = (rows, *[self._iteration] * (len(dims) < len(tensor.dims)), *within)
        buffer[where] = (
            bfloat16_bits(self._memory.xp, value) if tensor.dtype == "bfloat16" else value
        )

    def _computed(self, tensor: Tensor, *operands: Array) -> Array:
        if tensor.op == "element":
            return operands[0][:, self._iteration]
        if tensor.op in ("place", "put", "with_derivative"):
            return operands[0]
        if tensor.kind is Kind.ATTENTION:
            return self._attention(tensor, dict(zip(tensor.attrs["roles"], operands, strict=True)))
        memory, compute = self._memory, tensor.primitive.compute
        assert compute is not None
        takes_params = tensor.kind is Kind.GENERATED or tensor.op == "uniform_at"
        rows = memory.count(tensor.lead, self._params.rows)
        params = self._params._replace(rows=rows) if tensor.op == "numbering" else self._params
        result = compute(memory.xp, *[params] * takes_params, *operands, **tensor.attrs)
        dtype = "float32" if tensor.dtype == "bfloat16" else tensor.dtype
        result = result.astype(numpy_dtype(dtype, memory.dtype), copy=False)
        shape = (rows, *tensor.dims)
        return result if result.shape == shape else memory.xp.broadcast_to(result, shape)

    def _attention(self, tensor: Tensor, arrays: dict[str, Array]) -> Array:
        """Computes a fused attention by its decomposition, for one row at a time."""
        memory, one_row = self._memory, self._params._replace(rows=1)
        result = memory.value(tensor, self._params.rows).copy()
        for row in range(self._params.rows):
            alone, operands = _Evaluation(Kernel(Phase.FORWARD, ()), memory, one_row), {}
            for role, array in arrays.items():
                if array.ndim > 1:
                    values = _real_part(array, role, row, arrays)
                    operands[role] = apply("input", dims=values.shape, batched=True)
                    alone.values[operands[role]] = values[None]
            part = decomposed(attend(operands, **{**tensor.attrs, "lead": "rows"}))
            _real_part(result, tensor.attrs["part"], row, arrays)[...] = alone.value(part)[0]
        return result


def _real_part(array: Array, role: str, row: int, arrays: dict[str, Array]) -> Array:
    """A view of one row of an attention's operand or result, without its padding."""

    def number(name: str) -> int | None:
        return int(arrays[name][row]) if name in arrays else None

    if role == "mask":
        return array[row % len(array), :, : number("query_lengths"), : number("key_lengths")]
    side = "key" if role in ALONG_KEYS else "query"
    start = number(f"{side}_starts")
    return (array[row] if start is None else array[start:])[: number(f"{side}_lengths")]
