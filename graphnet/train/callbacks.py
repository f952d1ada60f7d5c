"""Code that `fit` calls as it goes."""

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
    """Subclass it, and define the hooks that you need. Each gets the model and the history.

    `on_steps` and `on_epoch` stop the run by returning True.
    """

    every_steps: int | None = None  # the updates between two calls of `on_steps`

    def on_start(self, model: Any, history: History) -> None:
        """Before the first step. A resumed run has its earlier epochs in `history`."""

    def on_steps(self, model: Any, history: History) -> object:
        """Whenever the run's updates reach a multiple of `every_steps`."""

    def on_epoch(self, model: Any, history: History) -> object:
        """After each whole epoch, once it is in `history`."""

    def on_end(self, model: Any, history: History) -> None:
        """Before `fit` returns. It is not called after an error or Ctrl-C."""


class Every(Callback):
    """Calls `function(model, history)` after every `steps` updates. True stops the run."""

    def __init__(self, steps: int, function: Hook):
        self.every_steps, self._function = steps, function

    def on_steps(self, model: Any, history: History) -> object:
        return self._function(model, history)


class CsvLog(Callback):
    """Keeps the history in a CSV file, a line for each epoch, as the run goes.

    It replaces a file that was there. Given to a further `fit`, it goes on where it was.
    """

    def __init__(self, path: PathName):
        self.path = Path(path)
        self._earlier: list[dict[str, float]] = []  # from the calls of `fit` before this one
        self._rows: list[dict[str, float]] = []
        self._header: list[str] = []

    def on_start(self, model: Any, history: History) -> None:
        self._earlier, self._header = [] if history.loss else self._rows, []
        self._rows = list(self._earlier)
        self._attempt(model, lambda: require_writable(self.path))

    def on_epoch(self, model: Any, history: History) -> None:
        self._attempt(model, lambda: self._write(history))

    def on_end(self, model: Any, history: History) -> None:
        self.on_epoch(model, history)

    def _attempt(self, model: Any, write: Callable[[], None]) -> None:
        if model.backend.ranks.is_first:
            try:
                write()
            except OSError as error:
                raise GraphnetError(f"cannot write {self.path}: {error.strerror}.") from error

    def _write(self, history: History) -> None:
        written, first = len(self._rows), len(self._earlier)
        for at in range(written - first, len(history.loss)):
            figures = {name: x[at] for name, x in history.series.items() if not isnan(x[at])}
            self._rows.append({"epoch": first + at + 1, **figures})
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
    """A plain function is called after each epoch."""
    if not isinstance(given, Sequence) or not all(
        isinstance(each, Callback) or callable(each) for each in given
    ):
        raise SpecError("callbacks must be a list of functions f(model, history), or of Callbacks.")
    callbacks = [each if isinstance(each, Callback) else _AfterEpoch(each) for each in given]
    for steps in (each.every_steps for each in callbacks if each.every_steps is not None):
        if not isinstance(steps, Integral) or steps < 1:
            raise SpecError(f"a callback's steps must be a whole number, 1 or more, not {steps!r}.")
    return callbacks
