"""Waits for other ranks. MPI's own wait would put off signals, and never give up its core."""

from __future__ import annotations

import os
import time
from functools import cache
from math import inf
from typing import TYPE_CHECKING

from graphnet.errors import BackendError, RanksError
from graphnet.system import yield_core

if TYPE_CHECKING:
    from mpi4py import MPI

_SPIN_SECONDS = 0.0003  # A rank that is later than this may be in need of a core.
_AWAKE_SECONDS = 0.005
_NAP_SECONDS = 0.001


def wait(request: MPI.Request, may_sleep: bool = False) -> None:
    """Gives up after the timeout, since MPI never hears of a host that has lost its power."""
    if not completes(request, timeout(), may_sleep):
        raise RanksError(
            f"this rank has waited {timeout():,g} s for the others, so a host or its network may "
            "be down. If a rank is only slow, set GRAPHNET_MPI_TIMEOUT to more seconds, or to 0."
        )


def completes(request: MPI.Request, seconds: float, may_sleep: bool) -> bool:
    """Whether it does so in time. A large transfer moves only while polled, so must not sleep."""
    started = time.monotonic()
    while not request.Test():
        if (waited := time.monotonic() - started) > seconds:
            return False
        if may_sleep and waited > _AWAKE_SECONDS:
            time.sleep(_NAP_SECONDS)
        elif waited > _SPIN_SECONDS:
            yield_core()
    return True


@cache
def timeout() -> float:
    """In seconds."""
    text = os.environ.get("GRAPHNET_MPI_TIMEOUT") or "1800"
    if not text.isdecimal():
        raise BackendError(f"GRAPHNET_MPI_TIMEOUT must be a whole number of seconds, not {text!r}.")
    return int(text) or inf
