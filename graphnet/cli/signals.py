"""Ctrl-C and SIGTERM end a command quietly, with its temporary files removed."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

INTERRUPTIONS = (KeyboardInterrupt, SystemExit)


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """A signal raises an exception, so that all clean-up runs, and then exits as shells expect.

    A library may turn that exception into an error of its own, as DuckDB does. So whatever
    is raised after a signal counts as the signal.
    """
    received: list[int] = []

    def interrupt(number: int, _: FrameType | None) -> None:
        if received and isinstance(sys.exception(), INTERRUPTIONS):
            return  # A second signal must not cut the clean-up short.
        received.append(number)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # Others get no signals.
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as in a background job
                    restore.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield
        except BaseException:
            if received:
                raise SystemExit(128 + received[0]) from None
            raise
