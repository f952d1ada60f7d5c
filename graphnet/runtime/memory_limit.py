"""Refuses allocations that cannot fit in the host's memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from graphnet.errors import BackendError, GraphnetError
from graphnet.system import address_space_limit, usable_memory

_memory = cache(usable_memory)  # It reads several files, and every buffer is checked.


def require_room(size: int, what: str, error: type[GraphnetError] = BackendError) -> None:
    """Raises `error` if `size` bytes are more than the process may have.

    The system would grant them anyway, and then kill the process when it used them.
    """
    if size > _room():
        raise error(_no_room(size, what))


@contextmanager
def room_for(size: int, what: str, error: type[GraphnetError] = BackendError) -> Iterator[None]:
    """As `require_room`, and also turns a MemoryError inside the block into `error`."""
    require_room(size, what, error)
    try:
        yield
    except MemoryError:
        raise error(_no_room(size, what)) from None


def _room() -> int:
    return min(_memory(), address_space_limit() or _memory())


def _no_room(size: int, what: str) -> str:
    return (
        f"there is no room for {what}. That takes {size // 10**6:,} MB more, and this process "
        f"may have {_room() // 10**6:,} MB in all."
    )
