"""Saves a run as it goes, and takes it up again."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from graphnet.errors import ModelFileError, SpecError
from graphnet.model.examples import Bookmark, Examples
from graphnet.model.passes import pending
from graphnet.model.run_record import (
    Mark,
    RunRecord,
    require_same_run,
    under_settings_of,
)
from graphnet.model.saving import files, saved
from graphnet.model.saving.files import Contents, PathName
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.train.history import History
from graphnet.train.interrupts import INTERRUPTIONS, orderly_exit

if TYPE_CHECKING:
    from graphnet.model.model import Model

_LEAST_SECONDS = 5.0  # between checkpoints, unless the user says otherwise
_MOST_SHARE = 0.02  # of a run's time that is then spent on saving


class _Place(NamedTuple):
    """How far a pass has come."""

    core: ModelState  # of the model that the pass was given; its result gets another
    mark: Mark
    arrays: Values


class Checkpoints(Bookmark):
    """Has `fit` save to `path` every so many seconds, on Ctrl-C or SIGTERM, and at the end.

    With `resume`, the model first becomes the one in `path`, or in the file that `resume` names.
    """

    def __init__(self, path: PathName, every: float | None = None, resume: bool | PathName = False):
        if every is not None and not (isinstance(every, Real) and every >= 0):
            raise SpecError(f"the seconds between checkpoints must be 0 or more, not {every!r}.")
        self.path, self.every, self.resume = path, every, resume
        self.position: str | None = None  # of the run in `path`, in words, once it is there

    def begin(self, model: Model, data: Examples) -> History:
        """Returns the history so far."""
        if model.backend.ranks.is_first:
            files.require_writable(self.path)
        self._model, self._record = model, RunRecord.of(model._state, data)
        self._place: _Place | None = None
        if self.resume:
            self._take_up(str(self.path if self.resume is True else self.resume))
        self._history = self._record.history or History()
        self._first_epoch = model._state.counters.epoch - len(self._history.loss)
        self._has_failed = False
        self._plan_next(0)
        return self._history

    @contextmanager
    def saving(self) -> Iterator[None]:
        """After any other error, such as divergence, the last checkpoint is the better one."""
        with orderly_exit():
            try:
                yield
                self.save()
            except INTERRUPTIONS:
                if self._model._state.counters.run_steps:
                    self.save()
                raise

    def save_if_due(self) -> None:
        """A disk that is full for now does not end the run."""
        if (start := time.monotonic()) < self._due:
            return
        try:
            self.save()
            self._has_failed = False
        except ModelFileError as error:
            if not self._has_failed:
                warnings.warn(f"{error} The run goes on, and will try again.", stacklevel=1)
            self._has_failed = True
        self._plan_next(time.monotonic() - start)

    def save(self) -> None:
        self.save_as(self.path)
        self.position = self.describe()

    def save_as(self, path: PathName) -> None:
        if not self._model.backend.ranks.is_first:
            return
        arrays, metadata = saved.pack(self._model._state)
        mark = None
        if place := self._present_place():
            mark, arrays = place.mark, arrays | saved.prefixed(saved.MARKED, place.arrays)
        record = self._record.model_copy(update={"history": self._history_to_keep(), "mark": mark})
        files.write(path, Contents(arrays, metadata | record.as_metadata()))

    def describe(self) -> str:
        """Where the run stands."""
        counters = self._model._state.counters
        if place := self._present_place():
            name = pending(place.core, "edit_model")[0].name
            return f"after round {place.mark.round} of {name}"
        return f"after step {counters.run_steps:,}, in epoch {counters.epochs_begun:,}"

    @property
    def edits(self) -> bool:
        """Whether the passes that waited for the end of training have begun."""
        return self._record.edits

    def begin_edits(self) -> None:
        self._record.edits = True

    def mark(self, number: int, model: Model, notes: Any) -> None:
        arrays, metadata = saved.pack(model._state)
        mark = Mark(round=number, notes=notes, metadata=metadata)
        self._place = _Place(self._model._state, mark, arrays)
        self.save_if_due()

    def last(self) -> tuple[Model, Any] | None:
        if (place := self._present_place()) is None:
            return None
        core = self._unpacked(Contents(place.arrays, place.mark.metadata), str(self.path))
        return type(self._model)(core), place.mark.notes

    def _take_up(self, source: str) -> None:
        ranks, spec = self._model.backend.ranks, self._model.spec
        contents = ranks.from_first("resume", lambda: files.read(source))
        record, core = RunRecord.within(contents, source), self._unpacked(contents, source)
        require_same_run(record, core.spec, self._record, spec, source)
        self._model._state, self._record = under_settings_of(spec, core), record
        if record.mark and self._model._state is core:
            self._place = _Place(core, record.mark, saved.under(saved.MARKED, contents.arrays))
        record.edits &= core.counters.has_finished(spec.train)

    def _unpacked(self, contents: Contents, source: str) -> ModelState:
        backend = self._model.backend
        options = backend.name, backend.jit, backend.dtype, backend.threads, backend.tf32
        return saved.unpack(contents, source, *options, backend.ranks)

    def _present_place(self) -> _Place | None:
        return self._place if self._place and self._place.core is self._model._state else None

    def _history_to_keep(self) -> History:
        core, history = self._model._state, self._history
        rule = history.stopped_by if core.counters.stopped else None
        if self.edits and not pending(core, "edit_model"):
            return History(stopped_by=rule)  # The pass may have been asked for a small file.
        # An epoch that is still open is measured again when the run goes on.
        closed = None if rule or self.edits else core.counters.epoch - self._first_epoch
        series = {name: values[:closed] for name, values in history.series.items()}
        return History(series, rule, gradient_norms=history.gradient_norms)

    def _plan_next(self, seconds_to_save: float) -> None:
        usual = max(_LEAST_SECONDS, seconds_to_save / _MOST_SHARE)
        self._due = time.monotonic() + (usual if self.every is None else self.every)
