"""Saves a training run or a long pass as it goes, and resumes it."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

from graphnet.errors import ModelFileError, SpecError
from graphnet.files import PathName
from graphnet.graph import Graph
from graphnet.interrupts import orderly_exit
from graphnet.model.base import ModelBase
from graphnet.model.examples import Bookmark, Examples
from graphnet.model.passes import pending
from graphnet.model.run_record import (
    Mark,
    RunRecord,
    format_1_digest,
    require_same_pass,
    require_same_run,
    under_settings_of,
)
from graphnet.model.saving import files, saved
from graphnet.model.saving.files import Contents
from graphnet.spec import PassSpec, Train
from graphnet.state.parameters import Values
from graphnet.train.history import History
from graphnet.train.train_state import TrainState
from graphnet.train.trainer import Trainer

_LEAST_SECONDS = 5.0  # between checkpoints, unless the user says otherwise
_MOST_SHARE = 0.02  # By default, saving takes at most this share of a run's time.


class RunStatus(NamedTuple):
    """How far the run in a checkpoint has come, as `Checkpoints.status` returns it."""

    train: Train  # its settings
    state: TrainState
    passes_begun: bool  # training has ended, and the passes that waited for that have begun
    is_over: bool  # training has ended, and no pass is half done


class _PassProgress(NamedTuple):
    """The last round that a pass has finished."""

    trainer: Trainer  # of the model that the pass was given; its result gets another
    mark: Mark
    arrays: Values


class Checkpoints(Bookmark):
    """Makes `fit` save to `path` every so many seconds, on Ctrl-C or SIGTERM, and at the end.

    Given to `apply`, it saves and resumes the rounds of the pass, and saves nothing at the end.

    Args:
        path: The file to write. It is an ordinary model file, which also records the run.
        every: The seconds between two saves. By default at least 5, and more for a large model.
        resume: True to continue the run in `path`, or another file to continue from.
    """

    def __init__(self, path: PathName, every: float | None = None, resume: bool | PathName = False):
        if every is not None and not (isinstance(every, Real) and every >= 0):
            raise SpecError(f"the seconds between checkpoints must be 0 or more, not {every!r}.")
        self.path, self.every, self.resume = path, every, resume
        self.position: str | None = None  # of the run in `path`, in words, once it is there
        self._progress: _PassProgress | None = None
        self._record: RunRecord

    @staticmethod
    def status(path: PathName) -> RunStatus:
        """Reads the checkpoint at `path`, and returns how far its run has come."""
        contents = files.read(path)
        record, trainer = RunRecord.within(contents, str(path)), saved.unpack(contents, str(path))
        train, state = trainer.model.train, trainer.state
        return RunStatus(train, state, record.edits, state.has_finished(train) and not record.mark)

    def restore_encoding(self, model: ModelBase) -> bool:
        """Gives `model` the encoding of the run to resume, if fitting anew would give another.

        That is so for a run that began in model format 1. Returns whether `model` has changed, in
        which case its data must be read again. `fit` calls this before it reads any data.
        """
        trainer = model._trainer
        if not self.resume:
            return False
        contents, record = self._read(trainer)
        begun = self._unpacked(contents, trainer).model if record.keeps_encoding else None
        if begun is None or begun.preprocessor.encoding == trainer.model.preprocessor.encoding:
            return False
        model._trainer = trainer.rebuild(
            Graph(trainer.model.spec.replace(inputs=begun.spec.inputs))
        )
        model._trainer.model.preprocessor.set_encoding(begun.preprocessor.encoding)
        model._trainer.model.split = begun.split
        return True

    def begin_fit(self, model: ModelBase, data: Examples) -> History:
        """Called by `fit`. Resumes the run if asked to, and returns its history so far."""
        spec = model._trainer.model.spec
        self._begin(model, RunRecord.of_fit(model._trainer.model, data), None)
        if self.resume:
            contents, record = self._read(model._trainer)
            trainer = self._unpacked(contents, model._trainer)
            if record.data == format_1_digest(contents, data):
                record.data = self._record.data
            require_same_run(record, trainer.model.spec, self._record, spec, self._source)
            model._trainer, self._record = under_settings_of(spec, trainer), record
            if model._trainer is trainer:
                self._restore_mark(contents, record)
            record.edits &= trainer.state.has_finished(spec.train)
        self._history = self._record.history or History()
        self._first_epoch = model._trainer.state.epoch - len(self._history.loss)
        return self._history

    def begin_pass(self, model: ModelBase, entry: PassSpec, data: Examples) -> None:
        """Called by `apply`. Resumes the pass `entry`, if that was asked for."""
        self._begin(model, RunRecord.of_pass(model._trainer.model, entry, data), entry)
        if self.resume:
            contents, record = self._read(model._trainer)
            require_same_pass(record, self._record, self._source)
            self._restore_mark(contents, record)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """A context that saves on Ctrl-C or SIGTERM, and when a `fit` ends.

        After any other error, such as divergence, it keeps the last checkpoint, which is the better
        one.
        """
        with orderly_exit(self._save_if_begun):
            yield
            if not self._applied:
                self.save()

    def _save_if_begun(self) -> None:
        if self._progress if self._applied else self._model._trainer.state.run_steps:
            self.save()

    def save_if_due(self) -> None:
        """Saves if it is time to. If that fails, as on a full disk, it warns and goes on."""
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
        """Writes the run as it stands to `path`."""
        self.save_as(self.path)
        self.position = self._describe()

    def save_as(self, path: PathName) -> None:
        """Writes the run as it stands to another file."""
        trainer = self._model._trainer
        if not trainer.model.backend.ranks.is_first:
            return
        arrays, metadata = saved.pack(trainer)
        mark = None
        if progress := self._present_progress():
            mark, arrays = progress.mark, arrays | saved.prefixed(saved.MARKED, progress.arrays)
        record = self._record.model_copy(update={"history": self._history_to_keep(), "mark": mark})
        files.write(path, Contents(arrays, metadata | record.as_metadata()))

    @property
    def passes_begun(self) -> bool:
        """Whether the passes that waited for the end of training have begun."""
        return self._record.edits

    def begin_passes(self) -> None:
        """Records that training has ended, and that the passes which waited for it have begun."""
        self._record.edits = True

    def mark(self, number: int, model: ModelBase, notes: Any) -> None:
        """Records that a pass has finished round `number` with `model`, and saves if it is due."""
        arrays, metadata = saved.pack(model._trainer)
        mark = Mark(round=number, notes=notes, metadata=metadata)
        self._progress = _PassProgress(self._model._trainer, mark, arrays)
        self.save_if_due()

    def last(self) -> tuple[Any, Any] | None:
        """Returns the model and the notes of the last round that was marked, or None."""
        if (progress := self._present_progress()) is None:
            return None
        trainer = self._unpacked(
            Contents(progress.arrays, progress.mark.metadata), progress.trainer
        )
        return type(self._model)(trainer), progress.mark.notes

    @property
    def _source(self) -> str:
        return str(self.path if isinstance(self.resume, bool) else self.resume)

    def _begin(self, model: ModelBase, record: RunRecord, applied: PassSpec | None) -> None:
        if model._trainer.model.backend.ranks.is_first:
            files.require_writable(self.path)
        self._model, self._record, self._applied = model, record, applied
        self._progress = None
        self._has_failed = False
        self._plan_next(0)

    def _read(self, trainer: Trainer) -> tuple[Contents, RunRecord]:
        ranks = trainer.model.backend.ranks
        contents = ranks.from_first("resume", lambda: files.read(self._source))
        return contents, RunRecord.within(contents, self._source)

    def _restore_mark(self, contents: Contents, record: RunRecord) -> None:
        if record.mark:
            arrays = saved.under(saved.MARKED, contents.arrays)
            self._progress = _PassProgress(self._model._trainer, record.mark, arrays)

    def _unpacked(self, contents: Contents, like: Trainer) -> Trainer:
        return saved.unpack(contents, self._source, lambda dtype: like.model.backend)

    def _present_progress(self) -> _PassProgress | None:
        """The last marked round of the running pass. None once that pass has ended."""
        progress = self._progress
        return progress if progress and progress.trainer is self._model._trainer else None

    def _describe(self) -> str:
        if progress := self._present_progress():
            entry = self._applied or pending(progress.trainer.model.spec, "edit_model")[0]
            return f"after round {progress.mark.round} of {entry.name}"
        state = self._model._trainer.state
        return f"after step {state.run_steps:,}, in epoch {state.epochs_begun:,}"

    def _history_to_keep(self) -> History | None:
        if self._applied:
            return None
        trainer, history = self._model._trainer, self._history
        rule = history.stopped_by if trainer.state.stopped else None
        if self.passes_begun and not pending(trainer.model.spec, "edit_model"):
            # The history is dropped, since the pass may have been asked for a small file.
            return History(stopped_by=rule)
        # An epoch that is still open is measured again when the run goes on.
        closed = None if rule or self.passes_begun else trainer.state.epoch - self._first_epoch
        series = {name: values[:closed] for name, values in history.series.items()}
        return History(series, rule, gradient_norms=history.gradient_norms)

    def _plan_next(self, seconds_to_save: float) -> None:
        usual = max(_LEAST_SECONDS, seconds_to_save / _MOST_SHARE)
        self._due = time.monotonic() + (usual if self.every is None else self.every)
