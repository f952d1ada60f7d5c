"""Trains on an iterable of batches or single rows, one step for each, in constant memory."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from os import PathLike
from typing import TypeGuard

import numpy as np

from graphnet.data import Dataset
from graphnet.data.texts import are_texts
from graphnet.errors import DataError
from graphnet.ir import is_named
from graphnet.ir.ragged import joined
from graphnet.runtime import Executable, as_cupy, is_on_gpu
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import Values
from graphnet.train.trainer import GuardFailure, Trainer


def is_stream(x: object, y: object, model: ModelState) -> TypeGuard[Iterable[object]]:
    """Whether `fit` should treat `x` as an iterable of batches, and not as a whole data set."""
    is_whole = isinstance(x, str | bytes | PathLike | Mapping) or hasattr(x, "__array__")
    if is_whole or y is not None or not isinstance(x, Iterable):
        return False
    if isinstance(x, list | tuple) and x and not model.graph.targets:
        return isinstance(x[0], Dataset | Mapping) or not _is_one_row(model, x[0])
    return True


class Stream:
    """An iterable as a source of batches for `Loop`."""

    def __init__(self, trainer: Trainer, items: Iterable[object]):
        self._trainer, self._items = trainer, items
        self._batches: Iterator[Dataset] = iter(())
        self._next: Dataset | None = None
        self._executable: Executable  # for the next batch
        self._ran_out = False

    def open_epoch(self) -> None:
        model, state = self._trainer.model, self._trainer.state
        batches: Iterator[Dataset] = (_as_batch(model, item) for item in self._items)
        if model.min_rows > 1:
            batches = _with_small_ones_joined(batches, model.min_rows)
        # An iterator goes on from where it is; any other iterable has just started over.
        seen = 0 if isinstance(self._items, Iterator) else state.row
        self._batches = _after(batches, seen)
        if not self.has_more() and not state.row:
            raise DataError(
                f"the stream ran dry before epoch {state.run_epochs + 1}. A generator "
                "can be read only once: pass epochs=1, or an iterable that starts afresh each time."
            )

    def has_more(self) -> bool:
        """Waits for the next batch, and returns whether there is one."""
        if self._next is None:
            self._next = next(self._batches, None)
            self._ran_out = self._next is None
        return not self._ran_out

    @property
    def is_exhausted(self) -> bool:
        """Whether the epoch is over.

        It does not read ahead in an iterator, which would lose a batch.
        """
        return self._ran_out if isinstance(self._items, Iterator) else not self.has_more()

    def compile(self) -> None:
        """Compiles what the next batch needs."""
        assert self._next is not None
        self._executable = self._trainer.executable(self._next, self._next.rows)
        self._executable.compile()

    def train(self, most_steps: int) -> GuardFailure | None:
        batch, self._next = self._next, None
        assert batch is not None
        self._trainer.train_batch(self._executable, batch)
        return None


def _as_batch(model: ModelState, item: object) -> Dataset:
    if isinstance(item, Dataset):
        return model.preprocessor.examples(item)
    if not model.graph.targets and not isinstance(item, tuple):
        item = (item, None)
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise DataError(
            "y is missing. Without it, x is a stream, and each of its items must be (x, y) or "
            f"(x, y, row_weights), not {item!r:.60}."
        )
    x, *rest = map(_with_row_axis, item) if _is_one_row(model, item[0]) else item
    batch = model.preprocessor.examples(x, *rest)
    batch.check_finite()
    return batch


def _is_one_row(model: ModelState, x: object) -> bool:
    if isinstance(x, str) or are_texts(x):
        return isinstance(x, str)
    name = next(iter(model.graph.inputs))
    dims = model.graph.shapes[name]
    try:
        shape = np.shape(x.get(name) if isinstance(x, Mapping) else x)  # type: ignore[arg-type]
    except ValueError:  # The rows differ in length, which the checks of the data will explain.
        return False
    if is_named(dims):
        return len(shape) == len(dims)
    return len(shape) <= len(dims) and prod(shape) == prod(dims)


def _with_row_axis(part: object) -> object:
    if isinstance(part, Mapping):
        return {name: _with_row_axis(value) for name, value in part.items()}
    if is_on_gpu(part):
        return as_cupy(part)[None]
    return None if part is None else np.asarray(part)[None]


def _with_small_ones_joined(batches: Iterator[Dataset], min_rows: int) -> Iterator[Dataset]:
    """Reads one batch ahead, so that a lone last row can join the batch before it."""
    if (held := next(batches, None)) is None:
        return
    for batch in batches:
        if batch.rows < min_rows <= held.rows:
            held = _joined(held, batch)
        else:
            yield held
            held = batch
    yield held


def _after(batches: Iterator[Dataset], rows: int) -> Iterator[Dataset]:
    """Skips the batches that hold the first `rows` rows, and any empty ones."""
    for batch in batches:
        if rows > 0:
            rows -= batch.rows
        elif batch.rows:
            yield batch


def _joined(first: Dataset, second: Dataset) -> Dataset:
    if first.labels != second.labels or (first.row_weights is None) != (second.row_weights is None):
        raise DataError("a lone row must join the batch before it, but comes in another form.")

    def both(these: Values, those: Values) -> Values:
        return {name: joined([these[name], those[name]]) for name in these}

    weights = [part.row_weights for part in (first, second) if part.row_weights is not None]
    return Dataset(
        both(first.inputs, second.inputs),
        both(first.targets, second.targets),
        first.labels,
        np.concatenate(weights) if weights else None,
        sizes=both(first.sizes, second.sizes),
    )
