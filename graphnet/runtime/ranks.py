"""The processes that train one model together, as the rest of graphnet sees them."""

from collections.abc import Callable
from typing import TypeVar

from graphnet.ir import Array

T = TypeVar("T")


class Ranks:
    """One process on its own. `mpi.MpiRanks` is several, and all of them must make each call."""

    rank = 0
    size = 1

    def __init__(self, shares_rows: bool):
        self.shares_rows = shares_rows  # whether schedules get their all-reduces

    @property
    def is_first(self) -> bool:
        """The first rank alone prints and writes."""
        return self.rank == 0

    def largest(self, topic: str, value: float) -> float:
        """Among the ranks, which must all have come for the same `topic`."""
        return value

    def from_first(self, topic: str, make: Callable[[], T]) -> T:
        """What `make` gives on the first rank, which alone calls it."""
        return make()

    def all_reduce(self, buffer: Array, combine: str) -> None:
        """In place, by "sum" or "max"."""

    def fail(self) -> bool:
        """Tells the other ranks of an error. Returns whether this rank is to report it."""
        return True

    def take_gpu(self) -> None:
        """Makes a GPU that no other rank has the current one."""


ALONE = Ranks(shares_rows=False)
# Compiles the schedules that MPI runs, for a look at them without MPI.
DRY_RUN = Ranks(shares_rows=True)
