"""Keeps Python's cycle collector out of importing, loading and compiling."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from graphnet.system import after_fork

_paused: list[bool] = []  # has an entry while the collector is off on our account


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and no garbage, which collecting only slows."""
    if was_on := gc.isenabled():  # If not, another thread may be about to turn it on again.
        _paused.append(True)
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
            _paused.clear()


def _resume_in_child() -> None:
    """The thread that paused the collector is not there to turn it on again."""
    if _paused:
        gc.enable()


after_fork(_resume_in_child)


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """For imports. Their objects go straight to the oldest generation, which saves two sweeps."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():  # What the application has frozen must stay so.
            gc.freeze()
            gc.unfreeze()
