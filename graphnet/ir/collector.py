"""Keeps Python's cycle collector out of compilation."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes tensors by the million and no garbage, so collecting only slows it."""
    if was_on := gc.isenabled():  # If not, another thread may be about to turn it on again.
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
