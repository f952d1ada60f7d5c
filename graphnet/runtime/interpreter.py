"""Runs a step one array call at a time. It is the reference for generated code."""

import numpy as np

from graphnet.ir import Array, Kind, Tensor
from graphnet.ir.runtime_params import RuntimeParams
from graphnet.runtime.all_reduce import run_all_reduce
from graphnet.runtime.memory import Memory
from graphnet.schedule import Kernel


def interpret(step: Kernel, memory: Memory, frame: RuntimeParams) -> dict[Tensor, Array]:
    """Runs one step, and returns every value that it saw."""
    if step.all_reduces:
        return run_all_reduce(step, memory)
    values = {tensor: memory.value(tensor, frame.rows) for tensor in step.reads}
    if step.calls_host:  # A plugin's function must neither change the arena nor keep a view of it.
        values = {tensor: value.copy() for tensor, value in values.items()}
    with np.errstate(all="ignore"):  # The guard deals with what is not finite.
        for tensor in step.tensors:
            _evaluate(tensor, values, memory, frame)
    for tensor in step.stores:
        memory.value(tensor, frame.rows)[...] = values[tensor]
    for name, tensor in step.writes.items():
        memory.arrays[name][...] = values[tensor][0]
    return values


def _evaluate(
    tensor: Tensor, values: dict[Tensor, Array], memory: Memory, frame: RuntimeParams
) -> Array:
    """Recurses only through the views and generated leaves that belong to no step."""
    if tensor not in values:
        xp, compute = memory.xp, tensor.primitive.compute
        assert compute is not None
        operands = [_evaluate(operand, values, memory, frame) for operand in tensor.operands]
        result = compute(
            xp, *([frame] if tensor.kind is Kind.GENERATED else operands), **tensor.attrs
        )
        shape = (frame.rows if tensor.batched else 1, *tensor.dims)
        result = result.astype(memory.dtype, copy=False)
        values[tensor] = result if result.shape == shape else xp.broadcast_to(result, shape)
    return values[tensor]
