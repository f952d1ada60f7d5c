"""What is made from a model's arrays, once for all of its executables and threads."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from graphnet.system import Lock

T = TypeVar("T")


@dataclass(eq=False)
class Entry(Generic[T]):
    value: T
    version: int = -1  # of the arrays that the value was last made from


class Prepared:
    """Holds plans, the prepare phase's values and packed weights, while an executable uses them.

    Make one for each set of arrays, and give it to every `Backend.build` on them.
    """

    def __init__(self) -> None:
        self.version = 0
        self.lock = Lock()  # held while entries are made or renewed, and never during a run
        self._entries: WeakValueDictionary[Hashable, Entry[Any]] = WeakValueDictionary()

    def expire(self) -> None:
        """Says that the arrays have changed. Each executable follows at its next run."""
        self.version += 1

    def entry(self, key: Hashable, make: Callable[[], T]) -> Entry[T]:
        """It lasts as long as a caller keeps it."""
        with self.lock:
            if (entry := self._entries.get(key)) is None:
                entry = self._entries[key] = Entry(make())
            return entry
