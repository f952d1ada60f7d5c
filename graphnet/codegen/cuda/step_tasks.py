"""The tasks that a step needs besides its kernels: its parameters, its batch and the guard."""

from typing import Any

import numpy as np

from graphnet.codegen.cuda.elementwise import THREADS
from graphnet.codegen.cuda.records import c_type
from graphnet.codegen.cuda.sweep import blocks_for
from graphnet.codegen.cuda.task import HALTED, Argument, Task
from graphnet.ir import Tensor
from graphnet.schedule.memory import Block
from graphnet.schedule.nest_builder import Pointer
from graphnet.schedule.plan import ORDER, Address


def params_task() -> Task:
    """Copies the parameters of the next step's record into the state."""
    code = "  if (threadIdx.x == 0) state->params = at<Step>(state->steps)[state->made].params;\n"
    return Task(code, 1, [], [], [])


def gather_task(
    tensor: Tensor, dtype: np.dtype[Any], data: Block, data_type: np.dtype[Any], capacity: int
) -> Task:
    """Copies the step's rows of `data` to an input.

    After a failed guard it copies nothing. The record is then still that of the failed step, whose
    rows a later chunk of the data lacks.
    """
    size, target, source = tensor.row_size, c_type(dtype), c_type(data_type)
    blocks = blocks_for(size * capacity)
    code = f"""\
  if (state->halted) return;
  const Step* step = at<Step>(state->steps) + state->made;
  const long long* order = at<long long>(arguments[2]) + step->start;
  const long long count = step->params.rows * {size};
  {target}* target = at<{target}>(arguments[0]);
  const {source}* source = at<{source}>(arguments[1]);
  for (long long k = block * {THREADS} + threadIdx.x; k < count; k += {blocks * THREADS})
    target[k] = source[order[k / {size}] * {size} + k % {size}];
"""
    batch = Pointer(tensor)
    return Task(code, blocks, [batch, Address(data), Address(ORDER)], [], [batch])


def guard_task(guard: Tensor, loss: Tensor | None) -> Task:
    """Halts all further updates if the guard is not 0, and otherwise records the step."""
    code = """\
  if (threadIdx.x != 0 || state->halted) return;
  if (*at<real>(arguments[0]) != 0) {
    state->halted = 1;
    return;
  }
"""
    arguments: list[Argument] = [Pointer(guard)]
    if loss is not None:
        arguments.append(Pointer(loss))
        record = "at<Step>(state->steps)[state->made]"
        code += f"  if (state->steps) {record}.loss = *at<real>(arguments[1]);\n"
    return Task(f"{code}  state->made += 1;\n", 1, arguments, arguments, [HALTED])
