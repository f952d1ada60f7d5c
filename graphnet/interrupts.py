"""Decides when Ctrl-C and SIGTERM take effect, and lets the code that they stop clean up."""

import signal
import sys
import threading
from _thread import interrupt_main
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

from graphnet.errors import GraphnetError

INTERRUPTIONS = (KeyboardInterrupt, SystemExit)

_REPEAT_SECONDS = 0.2


class SignalDeferral:
    """Keeps a signal from landing between a change of the weights and that of the counters.

    While it is `installed`, a signal that arrives inside `with deferral:` takes effect on leaving.

    MPI ranks must all stop at the same step. They pass `agree`, which gives the largest of their
    signal numbers. Any signal then waits for the end of such a block, and reaches every rank.
    """

    def __init__(self, agree: Callable[[int], float] | None = None) -> None:
        self._agree, self._defers, self._pending = agree, False, 0

    def __enter__(self) -> None:
        self._defers = True

    def __exit__(self, error: object, *_: object) -> None:
        self._defers = self._agree is not None
        if self._agree and not error:
            self._deliver(int(self._agree(self._pending)))
        else:
            self._deliver(self._pending)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Changing signal handlers is slow, so a loop does it once, around all of its blocks."""

        def intercept(handler: Any, number: int, frame: FrameType | None) -> None:
            if self._defers:
                self._pending = number
            else:
                handler(number, frame)

        with _intercepted(intercept, callable):
            yield
        self._deliver(self._pending)

    def _deliver(self, number: int) -> None:
        if number:
            self._defers, self._pending = False, 0
            signal.raise_signal(number)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """A signal that arrives inside the block takes effect when the block ends."""
    deferral = SignalDeferral()
    with deferral.installed(), deferral:
        yield


@contextmanager
def orderly_exit(
    clean_up: Callable[[], None] = lambda: None, on_signal: Callable[[int], None] = lambda _: None
) -> Iterator[None]:
    """Lets a signal end the block by an exception, and then calls `clean_up`.

    SIGTERM raises SystemExit, unless it has a handler. No second signal cuts the clean-up short.
    A library may turn the signal's exception into an error of its own, as DuckDB and pydantic do,
    so such an error counts as the signal. `on_signal` gets the number of each signal that raises.
    """
    earlier = sys.exception()
    raised: list[BaseException] = []

    def intercept(handler: Any, number: int, frame: FrameType | None) -> None:
        if _is_cleaning_up(earlier):
            return
        try:
            if handler is signal.SIG_DFL:
                sys.exit(_exit_status(number))
            handler(number, frame)
        except INTERRUPTIONS as interruption:
            raised.append(interruption)
            on_signal(number)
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
            clean_up()
            raise


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """For a command: after a signal it ends quietly, with the status that shells expect.

    Python drops an exception that is raised in a finalizer, so the signal is repeated until the
    command has ended.
    """
    received: list[int] = []
    has_ended = threading.Event()

    def repeat() -> None:
        while not has_ended.wait(_REPEAT_SECONDS):
            interrupt_main(signal.Signals(received[0]))

    repeater = threading.Thread(target=repeat, daemon=True)

    def start_repeating(number: int) -> None:
        if not received:
            received.append(number)
            repeater.start()

    with orderly_exit(on_signal=start_repeating):
        try:
            yield
        finally:
            if received:
                try:
                    raise SystemExit(_exit_status(received[0])) from None
                finally:  # While SystemExit is being raised, a last repeat is ignored.
                    has_ended.set()
                    repeater.join()


def _exit_status(number: int) -> int:
    """What a shell reports of a process that this signal has ended."""
    return 128 + number


def _is_cleaning_up(earlier: BaseException | None) -> bool:
    """Whether an interruption newer than `earlier`, or an error that followed one, is handled."""
    error = sys.exception()
    while error is not None and error is not earlier:
        if isinstance(error, INTERRUPTIONS):
            return True
        error = error.__context__
    return False


@contextmanager
def _intercepted(
    intercept: Callable[[Any, int, FrameType | None], None], wanted: Callable[[object], bool]
) -> Iterator[None]:
    """Puts `intercept` in front of the handlers that are `wanted`."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # Other threads get no signals.
            for number in signal.SIGINT, signal.SIGTERM:
                if wanted(handler := signal.getsignal(number)):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, partial(intercept, handler))
        yield
