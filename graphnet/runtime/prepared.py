"""Shares what is derived from a model's arrays among all its executables and threads."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from graphnet.system import Lock

T = TypeVar("T")


@dataclass(eq=False)
class Entry(Generic[T]):
    value: T
    version: int = -1  # the version of the arrays that the value was last derived from


class Prepared:
    """Holds plans, the prepare phase's values and packed weights, while executables use them.

    Make one for each set of arrays, and pass it to every `Backend.build` on those arrays.
    """

    def __init__(self) -> None:
        self.version = 0
        self.lock = Lock()  # held while entries are made or renewed, and never during a run
        self._entries: WeakValueDictionary[Hashable, Entry[Any]] = WeakValueDictionary()

    def expire(self) -> None:
        """Records that the arrays have changed. Each executable catches up at its next run."""
        self.version += 1

    def entry(self, key: Hashable, make: Callable[[], T]) -> Entry[T]:
        """The entry for `key`, made by `make` if there is none.

        It lasts while a caller holds it.
        """
        with self.lock:
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = Entry(make())
            return entry
