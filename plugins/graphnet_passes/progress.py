"""One bar for a whole pass, in place of one for each of its calls to `fit`."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import graphnet as gn

T = TypeVar("T")


def with_progress(items: Sequence[T], title: str, data: gn.Examples) -> Iterable[T]:
    if not data.progress:
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, title, console=Console(stderr=True), auto_refresh=False)
