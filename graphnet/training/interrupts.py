"""Keeps Ctrl-C from landing between a change of the weights and that of the counters."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Shield:
    """While it is `installed`, a Ctrl-C inside `with shield:` takes effect on leaving."""

    def __init__(self) -> None:
        self._is_up = self._caught = False

    def __enter__(self) -> None:
        self._is_up = True

    def __exit__(self, *_: object) -> None:
        self._is_up = False
        if self._caught:
            self._caught = False
            signal.raise_signal(signal.SIGINT)

    @contextmanager
    def installed(self) -> Iterator[None]:
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            yield  # Ctrl-C raises nothing in this thread.
            return

        def intercept(number: int, frame: FrameType | None) -> None:
            if self._is_up:
                self._caught = True
            else:
                handler(number, frame)

        signal.signal(signal.SIGINT, intercept)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
