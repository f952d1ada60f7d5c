"""The progress bar of `fit`, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

REFRESH_SECONDS = 0.1


def is_interactive() -> bool:
    """Whether a person would see a bar: on a terminal, or in a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def progress_bar(
    title: str, status: Callable[[], tuple[float, str]]
) -> Iterator[Callable[[], None]]:
    """Yields a function that redraws the bar. `status()` gives the share done and some text."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[figures]}", markup=False),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        auto_refresh=False,  # No thread of its own competes with the ones that train.
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task(title, total=1, figures="")
    due = 0.0

    def draw() -> None:
        done, figures = status()
        bar.update(task, completed=done, figures=figures, refresh=True)

    def draw_if_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            draw()
            due = time.monotonic() + REFRESH_SECONDS

    with bar:
        try:
            yield draw_if_due
        finally:
            draw()
