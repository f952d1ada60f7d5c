"""Ctrl-C and SIGTERM: when they take effect, and as what."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

from graphnet.errors import GraphnetError
from graphnet.runtime.ranks import ALONE, Ranks

INTERRUPTIONS = (KeyboardInterrupt, SystemExit)


class Shield:
    """Keeps a signal from landing between a change of the weights and that of the counters.

    While it is `installed`, a signal inside `with shield:` takes effect on leaving. Ranks
    must stop at the same step, so for them any signal waits until then, and reaches them all.
    """

    def __init__(self, ranks: Ranks = ALONE) -> None:
        self._ranks, self._is_up, self._caught = ranks, False, 0

    def __enter__(self) -> None:
        self._is_up = True

    def __exit__(self, error: object, *_: object) -> None:
        self._is_up = self._ranks.size > 1
        self._pass_on(self._caught if error else int(self._ranks.largest("train", self._caught)))

    @contextmanager
    def installed(self) -> Iterator[None]:
        def intercept(handler: Any, number: int, frame: FrameType | None) -> None:
            if self._is_up:
                self._caught = number
            else:
                handler(number, frame)

        with _intercepted(intercept, callable):
            yield
        self._pass_on(self._caught)

    def _pass_on(self, number: int) -> None:
        if number:
            self._is_up, self._caught = False, 0
            signal.raise_signal(number)


@contextmanager
def shielded() -> Iterator[None]:
    shield = Shield()
    with shield.installed(), shield:
        yield


@contextmanager
def orderly_exit(respond: Callable[[], None]) -> Iterator[None]:
    """Calls `respond` after a signal, which no second one cuts short. SIGTERM raises SystemExit.

    A library may turn the signal's exception into an error of its own, as pydantic's serializers
    do. Such an error counts as the signal.
    """
    earlier = sys.exception()
    raised: list[BaseException] = []

    def intercept(handler: Any, number: int, frame: FrameType | None) -> None:
        if isinstance(sys.exception(), INTERRUPTIONS) and sys.exception() is not earlier:
            return
        try:
            if handler is signal.SIG_DFL:
                sys.exit(128 + number)  # What a shell reports of a process that the signal ended.
            handler(number, frame)
        except INTERRUPTIONS as interruption:
            raised.append(interruption)
            raise

    with _intercepted(intercept, lambda handler: callable(handler) or handler is signal.SIG_DFL):
        try:
            try:
                yield
            except Exception as error:
                if raised and not isinstance(error, GraphnetError):
                    raise raised[-1] from None
                raise
        except INTERRUPTIONS:
            respond()
            raise


@contextmanager
def _intercepted(
    intercept: Callable[[Any, int, FrameType | None], None], wanted: Callable[[object], bool]
) -> Iterator[None]:
    """Puts `intercept` in front of the handlers that are `wanted`."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # Others get no signals.
            for number in signal.SIGINT, signal.SIGTERM:
                if wanted(handler := signal.getsignal(number)):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, partial(intercept, handler))
        yield
