"""The unit of device work: a function that some blocks of threads run."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from graphnet.ir import Dims, Tensor
from graphnet.schedule.nest import Nest
from graphnet.schedule.nesting import Pointer


class Scratch(NamedTuple):
    """Memory outside the arena. Those of one name share a buffer as large as the largest."""

    name: str | int
    size: int


Argument = Pointer | Scratch | int


class Task(NamedTuple):
    code: str  # the body of a function of `arguments`, `state` and `block`
    blocks: int
    arguments: Sequence[Argument]
    reads: list[Argument]
    writes: list[Argument]


# Stands for the state's `halted` among what a task reads and writes.
HALTED = Scratch("halted", 0)


def full_extents(nest: Nest, capacity: int) -> Dims:
    first, *rest = nest.extents
    return (first * capacity if nest.batched else first, *rest)


def size_of(extents: Dims, axes: Iterable[int]) -> int:
    return prod(extents[axis] for axis in axes)


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def guard_task(guard: Tensor, loss: Tensor) -> Task:
    """Halts the updates for good if the guard is not 0, and otherwise records the step."""
    code = """\
  if (threadIdx.x != 0 || state->halted) return;
  if (*at<real>(arguments[0]) != 0) {
    state->halted = 1;
    return;
  }
  if (state->batches) at<Batch>(state->batches)[state->made].loss = *at<real>(arguments[1]);
  state->made += 1;
"""
    arguments: list[Argument] = [Pointer(guard), Pointer(loss)]
    return Task(code, 1, arguments, arguments, [HALTED])
