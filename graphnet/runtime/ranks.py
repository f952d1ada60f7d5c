"""The processes that train one model together, as the rest of graphnet sees them."""

from collections.abc import Callable
from typing import TypeVar

from graphnet.ir import Array

T = TypeVar("T")


class Ranks:
    """The processes that train one model together. `model.backend.ranks` is one of these.

    `rank` numbers this process from 0, and `size` counts them all. This class is a single process.
    Under MPI every rank must make the same calls, in the same order.
    """

    rank = 0
    size = 1

    def __init__(self, shares_rows: bool):
        self.shares_rows = shares_rows  # whether schedules get all-reduces

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0, the only one that prints and writes files."""
        return self.rank == 0

    def largest(self, topic: str, value: float) -> float:
        """Returns the largest `value` of all the ranks, which must all give the same `topic`."""
        return value

    def from_first(self, topic: str, make: Callable[[], T]) -> T:
        """Calls `make` on rank 0 alone, and returns its result on every rank."""
        return make()

    def all_reduce(self, buffer: Array, combine: str) -> None:
        """Replaces `buffer`, in place, by its "sum" or "max" over all the ranks."""

    def fail(self) -> bool:
        """Tells the other ranks of an error. Returns whether this rank should report it."""
        return True

    def take_gpu(self) -> None:
        """Makes a GPU that no other rank uses the current one."""


ALONE = Ranks(shares_rows=False)
# A single process that compiles the schedules which MPI would run, so that they can be inspected.
DRY_RUN = Ranks(shares_rows=True)
