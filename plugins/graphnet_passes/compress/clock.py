"""The time that a compression has left, and the bar or the lines that show it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import graphnet as gn

_SECONDS_A_LINE = 30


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
    """With `progress`, a terminal gets a bar, and a log gets a line now and then."""
    if not progress:
        yield Clock(limit, ranks, lambda activity, spent: None)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    if not (console := Console(stderr=True)).is_terminal:
        yield Clock(limit, ranks, _Log(limit).show)
        return
    columns = "compress", BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, auto_refresh=False) as bar:
        task = bar.add_task("", total=limit)

        def show(activity: str, spent: float) -> None:
            text = _status(activity, limit - spent)
            bar.update(task, completed=spent, description=text, refresh=True)

        yield Clock(limit, ranks, show)
        bar.update(task, completed=limit, description="done", refresh=True)


class _Log:
    """Writes a line for each stage, and another when a stage has been silent for long."""

    def __init__(self, limit: float):
        self._limit, self._stage, self._written = limit, "", 0.0

    def show(self, activity: str, spent: float) -> None:
        stage = activity.partition(",")[0]
        if stage != self._stage or spent >= self._written + _SECONDS_A_LINE:
            self._stage, self._written = stage, spent
            print(f"compress: {_status(activity, self._limit - spent)}", file=sys.stderr)


def _status(activity: str, left: float) -> str:
    minutes, seconds = divmod(round(abs(left)), 60)
    span = f"{minutes}:{seconds:02d}"
    return f"up to {span} left, {activity}" if left >= 0 else f"{span} over the limit, {activity}"
