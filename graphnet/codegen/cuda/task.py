"""A task is the unit of work on the GPU: a device function that some blocks of threads run."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from graphnet.ir import Dims
from graphnet.schedule.nest_builder import Pointer
from graphnet.schedule.plan import Address


class Scratch(NamedTuple):
    """Memory outside the arena. All scratch of one name shares a buffer of the largest size."""

    name: str | int
    size: int


Argument = Pointer | Scratch | Address | int


class Task(NamedTuple):
    code: str  # the body of a function of `arguments`, `state` and `block`
    blocks: int
    arguments: Sequence[Argument]
    reads: list[Argument]
    writes: list[Argument]


# Represents the state's flag `halted` among what a task reads and writes.
HALTED = Scratch("halted", 0)


def size_of(extents: Dims, axes: Iterable[int]) -> int:
    return prod(extents[axis] for axis in axes)


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
