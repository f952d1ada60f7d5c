"""The ranks of an mpi4py communicator."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import GraphnetError
from graphnet.ir import Array
from graphnet.runtime.mpi import host
from graphnet.runtime.mpi.nccl import Nccl
from graphnet.runtime.mpi.rendezvous import Rendezvous
from graphnet.runtime.mpi.waiting import timeout, wait
from graphnet.runtime.ranks import Ranks, T

if TYPE_CHECKING:
    from mpi4py import MPI


class MpiRanks(Ranks):
    """Ranks that talk on copies of the communicator, apart from the caller's own messages."""

    def __init__(self, comm: MPI.Intracomm):
        from mpi4py import MPI

        super().__init__(shares_rows=True)
        timeout()  # to refuse a bad setting now
        self.rank, self.size = comm.rank, comm.size
        self._mpi, self._operations = MPI, {"sum": MPI.SUM, "max": MPI.MAX}
        self._comm, self._host = comm.Dup(), comm.Split_type(MPI.COMM_TYPE_SHARED)
        self._nccl: Nccl | None = None
        self.rendezvous = Rendezvous(comm)
        atexit.register(self._at_exit)
        host.divide_cores(self._comm, self._host)

    def largest(self, topic: str, value: float) -> float:
        return float(self.rendezvous.meet(topic, value).max())

    def from_first(self, topic: str, make: Callable[[], T]) -> T:
        """Calls `make` on the first rank. Every rank gets its result, or raises its error."""
        made: T | GraphnetError | None
        try:
            made = make() if self.is_first else None
        except GraphnetError as error:
            made = error
        with self.together(topic):
            made = self._comm.bcast(made)
        if isinstance(made, GraphnetError):
            raise made
        return cast(T, made)

    def all_reduce(self, buffer: Array, combine: str) -> None:
        if self._nccl and not isinstance(buffer, np.ndarray):
            self._nccl.all_reduce(buffer, combine)
        else:
            wait(self._comm.Iallreduce(self._mpi.IN_PLACE, buffer, self._operations[combine]))

    def fail(self) -> bool:
        has_left = self.rendezvous.leave(has_failed=True)
        return not has_left or self.rendezvous.first_to_fail == self.rank

    def take_gpu(self) -> None:
        if self._nccl is None:
            self.rendezvous.meet("take a GPU")
            host.take_gpu(self._host)
            self._nccl = Nccl(self._comm)

    @contextmanager
    def together(self, topic: str, details: int = 0) -> Iterator[None]:
        """Encloses collective calls. After an exception among them, the job can only be aborted."""
        self.rendezvous.meet(topic, details=details)
        self.rendezvous.is_broken = True
        yield
        self.rendezvous.is_broken = False

    def broadcast(self, array: NDArray[Any]) -> None:
        """Overwrites `array` with that of the first rank."""
        wait(self._comm.Ibcast(array))

    def exchange(
        self, rows: NDArray[Any], sent: Sequence[int], received: Sequence[int]
    ) -> NDArray[Any]:
        """Sends each rank its count of `rows`, in order, and returns what they send here."""
        found = np.empty((sum(received), *rows.shape[1:]), rows.dtype)
        with self._row_type(rows) as row:
            wait(self._comm.Ialltoallv([_bytes(rows), sent, row], [_bytes(found), received, row]))
        return found

    def gather(self, rows: NDArray[Any], counts: Sequence[int]) -> NDArray[Any]:
        """All ranks' rows, in the ranks' order."""
        found = np.empty((sum(counts), *rows.shape[1:]), rows.dtype)
        with self._row_type(rows) as row:
            own = [_bytes(rows), len(rows), row]
            wait(self._comm.Iallgatherv(own, [_bytes(found), counts, row]))
        return found

    def all_gather(self, value: T) -> list[T]:
        """Each rank's Python object, in the ranks' order."""
        return self._comm.allgather(value)

    @contextmanager
    def _row_type(self, rows: NDArray[Any]) -> Iterator[MPI.Datatype]:
        size = rows.itemsize * int(np.prod(rows.shape[1:]))
        row = self._mpi.BYTE.Create_contiguous(size).Commit()
        yield row
        row.Free()

    def _at_exit(self) -> None:
        has_failed = hasattr(sys, "last_value")  # set by an exception that nothing caught
        if not (self._mpi.Is_finalized() or self.rendezvous.leave(has_failed)):
            self.rendezvous.abort()


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
