"""Lets many threads read a model's parameters at once, or one thread change them."""

import time
from collections.abc import Callable
from threading import RLock, get_ident
from typing import TypeVar, TypeVarTuple
from weakref import WeakSet

from graphnet.system import after_fork

T = TypeVar("T")
Args = TypeVarTuple("Args")

_WAITING = -1
_POLL_SECONDS = 5e-5


class ReadWriteLock:
    """A readers-writer lock under which neither side starves. A forked child finds it free.

    Each reader gets a slot, a small number that no other reader has at the time, and uses that to
    find executables of its own. The methods take a function and are not context managers, since
    Ctrl-C can interrupt a context manager's own code and so leave the lock held.
    """

    def __init__(self, on_write: Callable[[], object]) -> None:
        """`on_write` is called whenever a writer has got the lock."""
        self._on_write = on_write
        self._gate = RLock()  # A writer holds it throughout, and a reader only to enter.
        self._slots: dict[int, int] = {}  # of the readers, by thread
        _locks.add(self)

    @property
    def has_readers(self) -> bool:
        """Whether any thread is reading, or waiting to read."""
        return bool(self._slots)

    def slot(self) -> int | None:
        """The calling thread's slot, or None if it is not inside `read`."""
        return self._slots.get(get_ident())

    def read(self, function: Callable[[*Args], T], *arguments: *Args) -> T:
        """Calls `function` while no thread writes."""
        thread, slots = get_ident(), self._slots
        if thread in slots:
            return function(*arguments)
        try:
            slots[thread] = _WAITING
            with self._gate:
                slots[thread] = 0 if len(slots) == 1 else self._free_slot()
            return function(*arguments)
        finally:
            slots.pop(thread, None)

    def write(self, function: Callable[[*Args], T], *arguments: *Args) -> T:
        """Calls `function` while no other thread reads or writes."""
        # Readers that waited for the last write go first, or a training loop would shut them out.
        while self._slots and _WAITING in self._slots.values():
            time.sleep(_POLL_SECONDS)
        with self._gate:
            while self._slots and self._others_are_reading():
                time.sleep(_POLL_SECONDS)
            self._on_write()
            return function(*arguments)

    def _free_slot(self) -> int:
        taken = set(self._slots.values())
        return min(set(range(len(taken) + 1)) - taken)

    def _others_are_reading(self) -> bool:
        slots = self._slots.copy()
        return any(slot != _WAITING and thread != get_ident() for thread, slot in slots.items())

    def _free_in_child(self) -> None:
        self._gate, self._slots = RLock(), {}


_locks: WeakSet[ReadWriteLock] = WeakSet()


def _free_locks() -> None:
    for lock in _locks:
        lock._free_in_child()


after_fork(_free_locks)
