"""Keeps ranks in step, and ends the job when they are not.

MPI waits for ever for a rank that has failed or gone another way. So each piece of common work
opens with a rendezvous, to which every rank brings a topic. A rank that is about to exit attends
too, and so the others learn of it.
"""

from __future__ import annotations

import sys
import time
from math import inf
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import RanksError
from graphnet.runtime.mpi.waiting import completes, wait

if TYPE_CHECKING:
    from mpi4py import MPI

GRACE_SECONDS = 3.0  # that a failed rank waits for the others, before it aborts the job

_FINISHED, _FAILED = -1, -2  # topics that no checksum equals


class Rendezvous:
    def __init__(self, comm: MPI.Intracomm):
        self._comm = comm.Dup()
        self._has_left = False
        self.is_broken = False  # this rank has dropped out in the middle of common work
        self.first_to_fail: int | None = None

    def meet(self, topic: str, value: float = 0.0, details: int = 0) -> NDArray[np.float64]:
        """Each rank's value. `details` is a checksum of what must be the same on all of them."""
        if self.is_broken:
            raise RanksError("an earlier error left the ranks out of step, so the job must end.")
        wait(self._start([crc32(topic.encode()), details, value]), may_sleep=True)
        found = self._finish()
        if (found[:, :2] != found[0, :2]).any():
            raise RanksError(self._explain(topic, found))
        return found[:, 2]

    def leave(self, has_failed: bool) -> bool:
        """Waits until all have left. False means that the job must be aborted."""
        if self.is_broken and not self._has_left and self._comm.rank > 0:
            time.sleep(GRACE_SECONDS)  # The first rank may be saving, or reporting the same error.
        topic = _FAILED if has_failed else _FINISHED
        # A rank that has finished waits without limit, since the first may have work of its own.
        deadline = time.monotonic() + (GRACE_SECONDS if has_failed else inf)
        while not (self._has_left or self.is_broken):
            if completes(self._start([topic, 0, 0]), deadline - time.monotonic(), may_sleep=True):
                self._has_left = bool((self._finish()[:, 0] < 0).all())
        self._has_left = True
        return not self.is_broken

    def abort(self) -> None:
        """Ends the whole job. On any other communicator, MPICH would wait to reach each rank."""
        from mpi4py import MPI

        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.1)  # The launcher drops whatever output it has not yet passed on.
        MPI.COMM_WORLD.Abort(1)

    def _start(self, record: list[float]) -> MPI.Request:
        """Begins to gather every rank's record."""
        # MPI writes to these until the request completes, even if this rank stops waiting.
        self._buffers = np.array(record, np.float64), np.empty((self._comm.size, len(record)))
        self.is_broken = True
        return self._comm.Iallgather(*self._buffers)

    def _finish(self) -> NDArray[np.float64]:
        self.is_broken, found = False, self._buffers[1]
        if self.first_to_fail is None and _FAILED in found[:, 0]:
            self.first_to_fail = int(np.argmax(found[:, 0] == _FAILED))
        return found

    def _explain(self, topic: str, found: NDArray[np.float64]) -> str:
        topics, details = found[:, 0], found[:, 1]
        if self.first_to_fail is not None:
            return f"rank {self.first_to_fail} has failed."
        if (others := topics != topics[self._comm.rank]).any():
            other = np.argmax(others)
            doing = "has finished" if topics[other] == _FINISHED else "does something else"
            return (
                f"rank {self._comm.rank} wants to {topic}, but rank {other} {doing}. Every rank "
                "must make the same calls in the same order, except for predict and save."
            )
        return (
            f"ranks 0 and {np.argmax(details != details[0])} want to {topic} with different data "
            "or settings. Give every rank the same spec and all of the same rows: each takes its "
            "own share of a batch."
        )
