"""Callbacks: code that `fit` calls as it goes."""

import csv
import io
from collections.abc import Callable, Sequence
from math import isnan
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

from graphnet.errors import GraphnetError, SpecError
from graphnet.files import PathName, atomic_write, require_writable
from graphnet.train.history import History

# A function of the model and the history. It stops the run by returning True.
Hook: TypeAlias = Callable[[Any, History], object]


class Callback:
    """Code for `fit(callbacks=[...])` to call. Subclass it, and define the hooks that you need.

    Each hook gets the `Model` and the `History` so far. `on_steps` and `on_epoch` stop the run by
    returning True. `on_steps` is called only if you set `every_steps`.
    """

    every_steps: int | None = None  # the updates between two calls of `on_steps`

    def on_start(self, model: Any, history: History) -> None:
        """Called before the first step. A resumed run has its earlier epochs in `history`."""

    def on_steps(self, model: Any, history: History) -> object:
        """Called whenever the run's number of updates reaches a multiple of `every_steps`."""

    def on_epoch(self, model: Any, history: History) -> object:
        """Called after each whole epoch, once that is in `history`."""

    def on_end(self, model: Any, history: History) -> None:
        """Called before `fit` returns, but not after an error or Ctrl-C."""


class Every(Callback):
    """A callback that calls `function(model, history)` after every `steps` updates.

    The function stops the run by returning True.
    """

    def __init__(self, steps: int, function: Hook):
        self.every_steps, self._function = steps, function

    def on_steps(self, model: Any, history: History) -> object:
        return self._function(model, history)


class CsvLog(Callback):
    """A callback that writes the history to the CSV file at `path`, with a line after each epoch.

    It replaces any file that was there. If the same object is passed to another `fit`, it goes on
    with the same file.
    """

    def __init__(self, path: PathName):
        self.path = Path(path)
        self._earlier: list[dict[str, float]] = []  # from the calls of `fit` before this one
        self._rows: list[dict[str, float]] = []
        self._header: list[str] = []

    def on_start(self, model: Any, history: History) -> None:
        is_resumed = bool(history.loss)  # The history then has all the earlier epochs itself.
        self._earlier = [] if is_resumed else self._rows
        self._rows, self._header = list(self._earlier), []
        self._on_first_rank(model, lambda: require_writable(self.path))

    def on_epoch(self, model: Any, history: History) -> None:
        self._on_first_rank(model, lambda: self._write(history))

    def on_end(self, model: Any, history: History) -> None:
        self.on_epoch(model, history)

    def _on_first_rank(self, model: Any, write: Callable[[], None]) -> None:
        if model.backend.ranks.is_first:
            try:
                write()
            except OSError as error:
                raise GraphnetError(f"cannot write {self.path}: {error.strerror}.") from error

    def _write(self, history: History) -> None:
        """Appends the new epochs, or rewrites the whole file if they bring new columns."""
        written, first = len(self._rows), len(self._earlier)
        for at in range(written - first, len(history.loss)):
            values = {name: x[at] for name, x in history.series.items() if not isnan(x[at])}
            self._rows.append({"epoch": first + at + 1, **values})
        if self._header and all(row.keys() <= set(self._header) for row in self._rows[written:]):
            with self.path.open("ab") as file:
                file.write(self._lines(self._rows[written:], with_header=False))
            return
        names = (name for row in self._rows for name in row)
        self._header = list(dict.fromkeys(["epoch", "loss", *names]))
        with atomic_write(self.path) as file:
            file.write(self._lines(self._rows, with_header=True))

    def _lines(self, rows: list[dict[str, float]], with_header: bool) -> bytes:
        writer = csv.DictWriter(text := io.StringIO(), self._header, lineterminator="\n")
        if with_header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()


class _AfterEpoch(Callback):
    def __init__(self, function: Hook):
        self._function = function

    def on_epoch(self, model: Any, history: History) -> object:
        return self._function(model, history)


def as_callbacks(given: Sequence[Callback | Hook]) -> list[Callback]:
    """Checks `fit`'s callbacks, and wraps each plain function to be called after each epoch."""
    if not isinstance(given, Sequence) or not all(
        isinstance(each, Callback) or callable(each) for each in given
    ):
        raise SpecError("callbacks must be a list of functions f(model, history), or of Callbacks.")
    callbacks = [each if isinstance(each, Callback) else _AfterEpoch(each) for each in given]
    for steps in (each.every_steps for each in callbacks if each.every_steps is not None):
        if not isinstance(steps, Integral) or steps < 1:
            raise SpecError(f"a callback's steps must be a whole number, 1 or more, not {steps!r}.")
    return callbacks
