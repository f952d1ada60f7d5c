"""Ctrl-C and SIGTERM end a command quietly, with its temporary files removed."""

import signal
import sys
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

INTERRUPTIONS = (KeyboardInterrupt, SystemExit)

_REPEAT_SECONDS = 0.2


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """A signal raises an exception, so that all clean-up runs, and then exits as shells expect.

    A library may turn that exception into an error of its own, as DuckDB does, and Python drops
    one that is raised in a finalizer. So whatever is raised after a signal counts as the signal,
    and the signal is repeated until the command has ended.
    """
    received: list[int] = []
    has_ended = threading.Event()

    def repeat() -> None:
        while not has_ended.wait(_REPEAT_SECONDS):
            interrupt_main(signal.Signals(received[0]))

    repeater = threading.Thread(target=repeat, daemon=True)

    def interrupt(number: int, _: FrameType | None) -> None:
        if not received:
            received.append(number)
            repeater.start()
        elif has_ended.is_set() or _is_interruption(sys.exception()):
            return  # A further signal must not cut the clean-up short.
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # Others get no signals.
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as in a background job
                    restore.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield
        finally:
            if received:
                has_ended.set()
                repeater.join()
                raise SystemExit(128 + received[0]) from None


def _is_interruption(error: BaseException | None) -> bool:
    """Or an error that arose while one was being handled."""
    return error is not None and (
        isinstance(error, INTERRUPTIONS) or _is_interruption(error.__context__)
    )
