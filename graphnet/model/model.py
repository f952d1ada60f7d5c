"""`Model`: the methods that train a model, make new ones from it, and save it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import inf
from numbers import Real
from typing import Any, Literal

from numpy.typing import ArrayLike

from graphnet.errors import ModelFileError, SpecError
from graphnet.files import PathName
from graphnet.model.checkpoints import Checkpoints
from graphnet.model.examples import examples_for_pass
from graphnet.model.fit import Fit
from graphnet.model.inference import InferenceModel
from graphnet.model.passes import apply_pass
from graphnet.model.saving import files, saved
from graphnet.model.saving.interchange import export_onnx
from graphnet.runtime import Backend
from graphnet.spec import PassSpec
from graphnet.train.callbacks import Callback, as_callbacks
from graphnet.train.history import History
from graphnet.train.progress import is_interactive
from graphnet.train.stepper import Stepper
from graphnet.train.train_state import TrainState
from graphnet.train.trainer import Trainer


class Model(InferenceModel):
    """A network with its weights, its encoding and its training state.

    `gn.compile`, `gn.load`, `gn.from_onnx` and `gn.from_torch` make one.

    In every method, `x` is an array, a dict of arrays, a data frame, a path or a `Dataset`. With a
    tokenizer it may also be a list of strings. `y` holds the targets, or names their columns in
    `x`. Arrays that are returned are copies.

    Threads may share a model. Calls in inference mode run at the same time, also during a `fit`,
    and all others take turns.
    """

    def __init__(self, trainer: Trainer):
        super().__init__(trainer)
        self._stepper = Stepper(trainer)

    # Training

    def fit(
        self,
        x: object = None,
        y: object = None,
        *,
        validation: object = None,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        shuffle: bool | None = None,
        row_weights: ArrayLike | None = None,
        callbacks: Sequence[Callback | Callable[[Model, History], object]] = (),
        before_pass: Callable[[Model], object] | None = None,
        checkpoints: Checkpoints | None = None,
        progress: bool | None = None,
        diagnose: bool | None = None,
    ) -> History:
        """Trains the model in place, and returns the history of the loss and the metrics.

        Args:
            x: The inputs, or an iterable of batches or rows. By default, the spec's `data.path`.
            y: The targets, or the names of their columns in `x`.
            validation: A share of `x` to hold out, a pair (x, y), or anything that `x` may be.
            epochs, steps: How much longer to train. By default, to the end of `spec.train`'s run.
            batch_size, shuffle: Replace those of `spec.train`, for this call.
            row_weights: Each row's weight in the loss.
            callbacks: `Callback`s, or functions that get the model and the history after each
                epoch.
            before_pass: Gets the trained model before the passes that wait for it change it.
            checkpoints: Saves the run as it goes, and can resume it.
            progress: Whether to show progress. By default, only in a terminal or a notebook.
            diagnose: Whether to warn of layers that no longer learn. By default, as `progress`.
        """
        progress = self._shows_progress(progress)
        fit = Fit(
            model=self,
            epochs=epochs,
            steps=steps,
            batch_size=batch_size,
            shuffle=shuffle,
            callbacks=as_callbacks(callbacks),
            before_pass=before_pass,
            checkpoints=checkpoints,
            progress=progress,
            diagnose=progress if diagnose is None else diagnose,
        )
        with self._lock:
            return fit.run(x, y, row_weights, validation)

    def step(self, x: object, y: object = None, row_weights: ArrayLike | None = None) -> float:
        """Makes one update on one batch, and returns the loss before it."""
        with self._lock:
            if self._stepper.trainer is not self._trainer:
                self._stepper = Stepper(self._trainer)
            return self._stepper.step(x, y, row_weights)

    def scale_learning_rate(self, factor: float) -> None:
        """Sets the factor by which the schedule's rate is multiplied, until a new run starts.

        It is for schedules of your own, and a callback may call it. `plateau` cuts the same factor.
        """
        if not (isinstance(factor, Real) and 0 <= factor < inf):
            raise SpecError(f"the factor must be a finite number, 0 or more, not {factor!r}.")
        self._trainer.scale_rate(float(factor))

    @property
    def train_state(self) -> TrainState:
        """A copy of the run's counters, such as `step`, `epoch` and `epoch_loss`."""
        return deepcopy(self._trainer.state)

    # New models

    def apply(
        self,
        name: str,
        /,
        x: object = None,
        y: object = None,
        validation: object = None,
        progress: bool | None = None,
        *,
        row_weights: ArrayLike | None = None,
        checkpoints: Checkpoints | None = None,
        **options: Any,
    ) -> Model:
        """Runs the pass `name` on a copy of this model, and returns the result.

        `options` are the pass's own, and the data arguments are as for `fit`. If training had row
        weights, a pass that learns from the targets needs them too. `checkpoints` lets a long pass
        be interrupted and resumed. The new model's `report` says what the pass did.
        """
        if not isinstance(checkpoints, Checkpoints | None):
            raise SpecError("checkpoints must be a gn.Checkpoints(path).")
        self._state.graph.require_floats(f"changed by the pass {name!r}")
        entry, model = PassSpec.of(name, **options), self.copy()
        progress = self._shows_progress(progress)
        data = examples_for_pass(model._trainer, entry, x, y, row_weights, validation, progress)
        if checkpoints is None:
            return apply_pass(model, entry, data, is_spare=True)
        checkpoints.begin_pass(model, entry, data)
        with checkpoints.saving():
            return apply_pass(model, entry, replace(data, bookmark=checkpoints))

    def with_head(
        self,
        data: object,
        target: object = None,
        *,
        task: Literal["classes", "numbers"] | None = None,
        freeze: str | Sequence[str] = (),
        lr: float | None = None,
        image_size: int | None = None,
        validation: float | None = None,
    ) -> Model:
        """Returns a model whose last layer and loss suit `data`, set up for `fit` to fine-tune.

        Args:
            data: A file, a folder, a data frame or a pair (x, y).
            target: The column to predict, or the labels.
            task: "classes" or "numbers". By default, the targets decide.
            freeze: Names or globs of the nodes that are not to be trained.
            lr: The learning rate of the other nodes. By default, `fine_tuning_rate`.
            image_size: A new height and width for the input.
            validation: The share of the rows that will be held out, as for `gn.compile`.
        """
        from graphnet.model.transfer import Transfer  # Prediction does without it.

        globs = (freeze,) if isinstance(freeze, str) else tuple(freeze)
        transfer = Transfer(task, globs, lr, image_size, validation)
        with self._lock:
            return Model(transfer.run(self._trainer, data, target))

    @property
    def fine_tuning_rate(self) -> float:
        """A learning rate at which Adam adapts trained weights without destroying them."""
        from graphnet.model.transfer import fine_tuning_rate

        return fine_tuning_rate(self._state.graph)

    # Saving and exporting

    def save(self, path: PathName, optimizer: bool = True) -> None:
        """Writes the model to a safetensors file at `path`, atomically, for `gn.load`.

        `optimizer=False` leaves out what only further training needs. Under MPI, the first rank
        writes.
        """
        if str(path).lower().endswith(".onnx"):
            raise ModelFileError(f"save would not write ONNX to {path}. Use to_onnx.")
        if not self.backend.ranks.is_first:
            return
        with self._lock:
            contents = saved.pack(self._trainer, optimizer)
        files.write(path, contents)

    def to_onnx(self, path: PathName) -> None:
        """Writes an ONNX file that computes what `predict` does. Under MPI, rank 0 writes."""
        if self.backend.ranks.is_first:
            with self._lock:
                export_onnx(self._state, path)

    def to_library(
        self,
        path: PathName,
        target: str | None = None,
        *,
        sizes: Mapping[str, int] | None = None,
        max_sizes: Mapping[str, int] | None = None,
    ) -> None:
        """Writes `predict` as a native library, with its C header as NAME.h beside it.

        `path` ends in .so, .dylib, .dll, .wasm or .o. `target` names another processor and system
        than this machine's. `sizes` fixes named sizes, and `max_sizes` limits them.
        """
        from graphnet.native import write_library

        if self.backend.ranks.is_first:
            with self._lock:
                write_library(self._state, path, target, sizes or {}, max_sizes or {})

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[object, ...]]:
        backend = self.backend
        with self._lock:
            contents = saved.pack(self._trainer)
        on = partial(
            Backend,
            backend.name,
            backend.jit,
            threads=backend.threads,
            tf32=backend.tf32,
            precision=backend.precision,
        )
        return _unpickle, (contents, on)

    def _shows_progress(self, asked: bool | None) -> bool:
        return self.backend.ranks.is_first and (is_interactive() if asked is None else asked)


def _unpickle(contents: files.Contents, backend_for: saved.BackendFor) -> Model:
    return Model(saved.unpack(contents, "the pickled model", backend_for))
