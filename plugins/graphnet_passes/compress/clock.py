"""The time that a compression has left, and the bar that shows it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import graphnet as gn


class Clock:
    """All ranks read the same times, so they take the same decisions."""

    def __init__(self, limit: float, ranks: gn.Ranks, show: Callable[[str, float], None]):
        self.limit, self._ranks, self._show = limit, ranks, show
        self._start = time.monotonic()

    @property
    def spent(self) -> float:
        return self._ranks.largest("the time", time.monotonic() - self._start)

    @spent.setter
    def spent(self, seconds: float) -> None:
        self._start = time.monotonic() - seconds

    @property
    def left(self) -> float:
        return self.limit - self.spent

    def announce(self, activity: str) -> None:
        self._show(activity, self.spent)


@contextmanager
def running_clock(limit: float, ranks: gn.Ranks, progress: bool) -> Iterator[Clock]:
    if not progress:
        yield Clock(limit, ranks, lambda activity, spent: None)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = "compress", BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
        task = bar.add_task("", total=limit)

        def show(activity: str, spent: float) -> None:
            minutes, seconds = divmod(round(max(limit - spent, 0)), 60)
            text = f"up to {minutes}:{seconds:02d} left, {activity}"
            bar.update(task, completed=spent, description=text, refresh=True)

        yield Clock(limit, ranks, show)
        bar.update(task, completed=limit, description="done", refresh=True)
