"""Waits for other ranks. MPI's own wait would put off signals, and never give up its core."""

from __future__ import annotations

import time
from math import inf
from typing import TYPE_CHECKING

from graphnet.system import yield_core

if TYPE_CHECKING:
    from mpi4py import MPI

_SPIN_SECONDS = 0.0003  # A rank that is later than this may be in need of a core.
_AWAKE_SECONDS = 0.005
_NAP_SECONDS = 0.001


def wait(request: MPI.Request, may_sleep: bool = False, deadline: float = inf) -> bool:
    """False if time ran out. A large transfer must not sleep, as it moves only when looked at."""
    started = time.monotonic()
    while not request.Test():
        if (now := time.monotonic()) > deadline:
            return False
        if may_sleep and now > started + _AWAKE_SECONDS:
            time.sleep(_NAP_SECONDS)
        elif now > started + _SPIN_SECONDS:
            yield_core()
    return True
