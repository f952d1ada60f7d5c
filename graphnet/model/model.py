"""`Model`: a graph with its parameters and its encoding, and all that users do with one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, Literal, TypeVar, TypeVarTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphnet.data import Dataset, Encoding, Label, Source, Split
from graphnet.data.idx import Part
from graphnet.errors import DataError, ModelFileError, SpecError, suggest
from graphnet.files import PathName
from graphnet.graph import Graph, build_graph
from graphnet.ir.ragged import as_given
from graphnet.model.checkpoints import Checkpoints
from graphnet.model.examples import examples_for_pass
from graphnet.model.fit import Fit
from graphnet.model.inspection import explanation, health, preview
from graphnet.model.inspection.costs import Costs
from graphnet.model.inspection.kronecker import KroneckerFactors, kronecker_factors
from graphnet.model.inspection.moments import InputMoments, input_moments
from graphnet.model.passes import apply_pass
from graphnet.model.saving import files, saved
from graphnet.model.saving.interchange import export_onnx
from graphnet.model.transfer import Transfer, fine_tuning_rate
from graphnet.runtime import Backend
from graphnet.schedule import Schedule
from graphnet.spec import PassSpec, Spec, SpecLike
from graphnet.state import inference
from graphnet.state.answers import Answer, answers, class_answers
from graphnet.state.dummy_batch import random_batch
from graphnet.state.heads import Head
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import ReadOnlyWeights, Values
from graphnet.state.predictor import Predictor
from graphnet.state.report import Report
from graphnet.system import Lock
from graphnet.train import evaluation
from graphnet.train.callbacks import Callback, as_callbacks
from graphnet.train.evaluation import Metrics
from graphnet.train.history import History
from graphnet.train.progress import is_interactive
from graphnet.train.stepper import Stepper
from graphnet.train.train_state import TrainState
from graphnet.train.trainer import Trainer
from graphnet.transforms.input_moments import WeightUse, weight_uses

if TYPE_CHECKING:
    import networkx as nx

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Model:
    """Made by `gn.compile` or `gn.load`.

    `x` is an array, a dict of arrays, a data frame, a path or a `Dataset`; with a tokenizer, also
    a list of strings. Returned arrays are
    the caller's. Threads may share a model: calls in inference mode run at the same time, also
    during a `fit`, and all others take turns.
    """

    def __init__(self, trainer: Trainer):
        if not isinstance(trainer, Trainer):
            raise SpecError("a model is made by gn.compile(spec) or gn.load(path).")
        self._trainer = trainer  # A pass that runs in `fit` replaces it.
        self._predictor, self._stepper = Predictor(trainer.model), Stepper(trainer)
        self._lock = Lock()  # held by whoever uses the trainer or changes the model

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
        """Trains `epochs` or `steps` more, or else to the end of what `spec.train` asks for.

        `x` may also be an iterable of batches or rows, or None for the spec's data.
        `diagnose` warns of layers that no longer learn; left out, it goes with `progress`.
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

    @property
    def train_state(self) -> TrainState:
        """A copy of the run's counters, such as `step`, `epoch` and `epoch_loss`."""
        return deepcopy(self._trainer.state)

    # Data

    def dataset(
        self, x: object, y: object = None, row_weights: object = None, *, part: Part = "train"
    ) -> Dataset:
        """Reads, checks and encodes inputs and targets once, for any method that takes them.

        Of an IDX folder, `part` picks the files. Only "train" can teach the model its labels.
        """
        with self._lock:
            return _examples(self._state, x, y, row_weights, part)

    def input_data(self, x: object) -> Dataset:
        """As `dataset`, for inputs alone."""
        return self._state.preprocessor.inputs(x)

    def open_data(
        self, x: object, y: object = None, *, part: Part = "train", with_targets: bool = True
    ) -> Source:
        """Opens a file or a folder as this model reads it, but encodes nothing yet."""
        return self._state.preprocessor.open(x, y, part, with_targets)

    def split(self, data: Dataset, share: float | None = None) -> tuple[Dataset, Dataset]:
        """Rows to train on and rows held out: the saved split again, unless `share` is new."""
        with self._lock:
            return self._state.split_data(data, share)

    @property
    def validation_split(self) -> Split | None:
        """The share and the seed by which rows were held out; None if none were."""
        return self._state.split

    @validation_split.setter
    def validation_split(self, split: Split | None) -> None:
        self._state.split = split

    # Answers

    def predict(self, x: object) -> Any:
        """The output's values in inference mode; with several outputs, a dict of them."""
        predictor = self._predictor
        if (state := predictor.model) is self._trainer.model and state.backend.name == "numpy":
            # The lines below do the same, but their calls would cost a small model a tenth.
            return state.parameters.lock.read(predictor.predict, x)
        predictor = self._current_predictor()
        return self._read(predictor.model, predictor.predict, x)

    def forecast(self, x: object) -> dict[str, NDArray[Any]]:
        """The steps that follow the last rows of a table, as a dict of columns.

        Those are the series, if there are several; the time, if its steps are even; the number of
        the step, from 1; and each target. The model must have been trained with `data.window`.
        """
        windows, columns = self._state.preprocessor.last_windows(x)
        names = self.encoding.target_names if self.encoding else []
        values = self.predict(windows)
        values = values[self.heads[0].node] if isinstance(values, dict) else values
        return columns | dict(zip(names, values.reshape(-1, len(names)).T, strict=True))

    def predict_proba(self, x: object) -> Any:
        """[rows, classes], in the order of `classes`."""
        return _sole(
            {node: each.by_row(each.probabilities) for node, each in self._class_answers(x).items()}
        )

    def predict_label(self, x: object, threshold: float | None = None) -> Any:
        """The likeliest class of each row, under the label that training gave it.

        Of two classes, `threshold` is the probability from which on the positive one is given.
        """
        found = self._class_answers(x)
        return _sole({node: each.by_row(each.labels(threshold)) for node, each in found.items()})

    def answers(self, data: Dataset) -> list[Answer]:
        """For each head: its values, probabilities and labels, and the truth if `data` has it."""
        state = self._state
        return self._read(state, answers, state, state.preprocessor.inputs(data), state.heads)

    def evaluate(
        self,
        x: object,
        y: object = None,
        row_weights: ArrayLike | None = None,
        *,
        metrics: Collection[str] | None = None,
    ) -> Metrics:
        """The mean loss without penalties, and each output's metrics, or those named in `metrics`.

        One that is undefined on this data is left out. The result's `undefined` says why, and
        so does a warning, unless `metrics` is given.
        """
        state = self._state
        data = _examples(state, x, y, row_weights, "test")
        names = [metrics] if isinstance(metrics, str) else metrics
        wanted = evaluation.ALL_METRICS if names is None else names
        found = self._read(state, evaluation.evaluate, state, data, wanted)
        if found.undefined and metrics is None:
            warnings.warn(found.explain_undefined(), stacklevel=2)
        return found

    def baseline(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> Metrics:
        """The metrics of always giving this data's commonest class, or its mean."""
        state = self._state
        data = _examples(state, x, y, row_weights, "test")
        return self._read(state, evaluation.baseline, state, data)

    # Looking inside

    def activations(
        self, x: object, nodes: Iterable[str], before_activation: bool = False
    ) -> Values:
        """The values of any nodes or inputs, in inference mode."""
        state, names = self._state, (nodes,) if isinstance(nodes, str) else tuple(nodes)
        for name in set(names) - state.graph.shapes.keys():
            raise SpecError(f"there is no node {name!r}. {suggest(name, state.graph.shapes)}")
        data = state.preprocessor.inputs(x)
        values = self._read(state, inference.node_values, state, data, names, before_activation)
        return {name: as_given(rows) for name, rows in values.items()}

    def input_gradients(self, x: object, output: object = None) -> Any:
        """For each row, the gradient of one output value with respect to the input.

        `output` is a class, an index, a node's name, or a pair of a name and either. With no class
        or index, it is the score of each row's likeliest class, or else the sum of the values.
        It runs in inference mode. Several inputs give a dict.
        """
        state = self._state
        data = state.preprocessor.inputs(x)
        return _sole(self._read(state, explanation.input_gradients, state, data, output))

    def importance(
        self,
        x: object,
        y: object = None,
        row_weights: ArrayLike | None = None,
        *,
        repeats: int = 5,
        max_rows: int = 10_000,
    ) -> dict[str | int, float]:
        """By column, in their order: the rise in loss when its values are shuffled.

        It is the mean of `repeats` shuffles, on a sample of at most `max_rows` rows.
        """
        state = self._state
        data = _examples(state, x, y, row_weights, "test")
        return self._read(state, explanation.importance, state, data, repeats, max_rows)

    def gradients(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> tuple[float, Values]:
        """The loss and the unclipped gradients of the next step. Changes nothing."""
        with self._lock:
            return preview.gradients(self._trainer, self.dataset(x, y, row_weights))

    def gradient_norms(self, x: object, y: object = None) -> dict[str, float]:
        """By node, the length of its arrays' gradient in the next step, on a sample of the rows."""
        with self._lock:
            sample = health.sample(self._state, self.dataset(x, y))
            return health.gradient_norms(self._trainer, sample)

    def trace(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> dict[str, preview.NodeTrace]:
        """Each node's value and gradient in the next step. Changes nothing."""
        with self._lock:
            return preview.trace(self._trainer, self.dataset(x, y, row_weights))

    def diagnose(self, x: object, y: object = None) -> list[str]:
        """Dead ReLUs, saturated sigmoids and vanishing gradients, layer by layer."""
        with self._lock:
            return health.diagnose(self._state, self.dataset(x, y))

    def input_moments(self, x: object, arrays: Collection[str] | None = None) -> list[InputMoments]:
        """For each product that reads one of `arrays`, or any: statistics of its other factor.

        Compiled code sums them a chunk at a time, in inference mode and over real positions only.
        """
        state = self._state
        return self._read(state, input_moments, state, state.preprocessor.inputs(x), arrays)

    def kronecker_factors(
        self, data: Dataset, arrays: Collection[str], by_gradient: bool = True
    ) -> list[KroneckerFactors]:
        """For each product outside loops that reads one of `arrays`: its Gauss-Newton factors.

        They are those of the mean loss, in inference mode, and ranks share the rows. Without
        `by_gradient` only the inputs are measured, each with its row's weight.
        """
        self._state.graph.require_floats("differentiated")
        with self._lock:
            return kronecker_factors(self._state, self.dataset(data), arrays, by_gradient)

    @property
    def weight_uses(self) -> list[WeightUse]:
        """The products of `predict` that read an array, in whatever op."""
        return weight_uses(self._state.graph)[0]

    @property
    def tables(self) -> list[str]:
        """The names of the arrays in which `predict` looks up entries, as `embedding` does."""
        return weight_uses(self._state.graph)[1]

    def curvature(
        self,
        x: object,
        y: object = None,
        row_weights: ArrayLike | None = None,
        *,
        sampled: bool = False,
    ) -> Values:
        """The Gauss-Newton diagonal of the mean loss, in inference mode.

        `sampled` gives an unbiased estimate, from one reverse pass in place of one an output.
        """
        self._state.graph.require_floats("differentiated")
        with self._lock:
            return inference.curvature(self._state, self.dataset(x, y, row_weights), sampled)

    @property
    def spec(self) -> Spec:
        """As the passes have left it."""
        return self._state.spec

    @property
    def layers(self) -> Graph:
        """A copy of the layer graph, to edit and give to `rebuild`."""
        return self._state.graph.copy()

    @property
    def graph(self) -> nx.DiGraph[str]:
        """The inputs and nodes, as a networkx graph."""
        return self.layers.network

    @property
    def schedule(self) -> Schedule:
        """That of a training step; with no loss, that of `predict`."""
        with self._lock:
            batch = random_batch(self._state, 1)
            return preview.main_program(self._trainer, batch).schedule(batch)

    @property
    def gpu_schedule(self) -> Schedule:
        """The `schedule` that it would have on a GPU."""
        with self._lock:
            batch = random_batch(self._state, 1)
            return preview.main_program(self._trainer, batch).gpu_schedule(batch)

    @property
    def backend(self) -> Backend:
        """How it runs."""
        return self._state.backend

    @property
    def costs(self) -> Costs:
        """Its `parameters`, `flops` and `bytes`."""
        return Costs(self._trainer)

    @property
    def heads(self) -> list[Head]:
        """The nodes that its losses judge, each with its target; with no loss, the outputs."""
        return list(self._state.heads)

    @property
    def classes(self) -> list[Label] | None:
        """The labels of the first output that has classes."""
        return next((self._state.classes(head) for head in self.heads if head.classifies), None)

    @property
    def encoding(self) -> Encoding | None:
        """How it reads a table's columns and the user's labels."""
        return self._state.preprocessor.encoding

    @property
    def tokenizer(self) -> Any:
        """A copy of its `tokenizers.Tokenizer`, as for decoding ids; None if it has none."""
        encoding = self.encoding
        return encoding.tokenizer.opened() if encoding and encoding.tokenizer else None

    @property
    def features(self) -> dict[str, tuple[str, range]]:
        """For each column of its table: the input that it fills, and its positions there."""
        graph = self._state.graph
        inputs = {name: graph.shapes[name] for name in graph.inputs}
        return self.encoding.positions(inputs) if self.encoding else {}

    @property
    def report(self) -> Report | None:
        """What the pass that made this model did."""
        return self._state.report

    @report.setter
    def report(self, report: Report | None) -> None:
        self._state.report = report

    # Arrays

    @property
    def weights(self) -> Mapping[str, NDArray[Any]]:
        """Copies of all arrays, running statistics included. `set_weights` changes them."""
        state = self._state
        return ReadOnlyWeights(self._read(state, state.parameters.read_weights))

    def set_weights(self, weights: Mapping[str, ArrayLike] | Model) -> None:
        """Sets any subset, or every array whose name another model shares. All or nothing."""
        if isinstance(weights, Model):
            theirs = weights.weights
            weights = {name: theirs[name] for name in self._state.graph.arrays if name in theirs}
            if not weights:
                raise DataError("the two models have no array's name in common.")
        with self._lock:
            self._state.parameters.set_weights(weights)

    @property
    def masks(self) -> dict[str, NDArray[np.bool_]]:
        """False where a weight is pruned or not connected. Arrays with no mask are left out."""
        state = self._state
        return self._read(state, state.parameters.read_masks)

    def set_masks(self, masks: Mapping[str, ArrayLike]) -> None:
        """Holds weights at zero where their mask is False. The spec's own masks stay in force."""
        with self._lock:
            self._state.parameters.set_masks(masks)

    @property
    def prunable(self) -> list[str]:
        """The names of the weights that pruning may remove."""
        arrays = self._state.graph.arrays
        return [name for name, array in arrays.items() if array.is_weight and len(array.dims) > 1]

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
        """A new model, made by running the pass `name` on this one.

        If training had row weights, a pass that learns from the targets needs them too.
        `checkpoints` lets a long pass be interrupted and resumed.
        """
        if not isinstance(checkpoints, Checkpoints | None):
            raise SpecError("checkpoints must be a gn.Checkpoints(path).")
        self._state.graph.require_floats(f"changed by the pass {name!r}")
        entry, model = PassSpec.of(name, **options), self.copy()
        progress = self._shows_progress(progress)
        data = examples_for_pass(model._trainer, entry, x, y, row_weights, validation, progress)
        if checkpoints is None:
            return apply_pass(model, entry, data)
        checkpoints.begin_pass(model, entry, data)
        with checkpoints.saving():
            return apply_pass(model, entry, replace(data, bookmark=checkpoints))

    def copy(self, **train: Any) -> Model:
        """An independent twin. Keywords replace keys of `spec.train`, and start a new run."""
        with self._lock:
            return Model(self._trainer.with_train(train) if train else self._trainer.copy())

    def rebuild(
        self,
        graph: Graph | SpecLike,
        weights: Mapping[str, ArrayLike] | None = None,
        encoding: Encoding | None = None,
    ) -> Model:
        """A model of another graph, with this one's arrays where name and shape agree.

        `encoding` replaces this model's, for a graph with other inputs.
        """
        graph = graph.copy() if isinstance(graph, Graph) else build_graph(graph)
        with self._lock:
            model = Model(self._trainer.rebuild(graph))
        if encoding:
            model._state.preprocessor.set_encoding(encoding)
        model.set_weights(weights or {})
        return model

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
        """A new model, whose last layer and loss suit `data`, set up for `fit` to fine-tune it.

        `data` is a file, a folder, a data frame or a pair (x, y), and `target` a column or the
        labels. `freeze` has names or globs of nodes that are not to be trained, `lr` is the rate
        of the others, and `image_size` is a new side for the input. `validation` is as for
        `gn.compile`.
        """
        globs = (freeze,) if isinstance(freeze, str) else tuple(freeze)
        transfer = Transfer(task, globs, lr, image_size, validation)
        with self._lock:
            return Model(transfer.run(self._trainer, data, target))

    @property
    def fine_tuning_rate(self) -> float:
        """A learning rate at which Adam adapts its weights and does not undo them."""
        return fine_tuning_rate(self._state.graph)

    def save(self, path: PathName, optimizer: bool = True) -> None:
        """`optimizer=False` leaves out what only resuming needs. Of ranks, the first writes."""
        if str(path).lower().endswith(".onnx"):
            raise ModelFileError(f"save would not write ONNX to {path}. Use to_onnx.")
        if not self.backend.ranks.is_first:
            return
        with self._lock:
            contents = saved.pack(self._trainer, optimizer)
        files.write(path, contents)

    def to_onnx(self, path: PathName) -> None:
        """Writes what `predict` computes, for other runtimes. Of ranks, the first writes."""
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
        """Writes `predict` as a native library, and its C header as NAME.h beside it.

        `path` ends in .so, .dylib, .dll, .wasm or .o. `target` names a processor and a system
        other than these. `sizes` fixes named sizes, and `max_sizes` limits them.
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

    def __repr__(self) -> str:
        arrays = self._state.graph.arrays.values()
        parameters = sum(prod(array.dims) for array in arrays if array.trainable)
        name = f" {self.spec.name!r}" if self.spec.name else ""
        return f"<Model{name}: {parameters:,} parameters, {self._trainer.state.step:,} steps>"

    def _repr_svg_(self) -> str | None:
        from graphnet.render import preview

        return preview(self.layers, self.masks)

    @property
    def _state(self) -> ModelState:
        return self._trainer.model

    def _read(self, state: ModelState, function: Callable[[*Args], T], *arguments: *Args) -> T:
        """Calls a function that only reads `state`, beside other such calls and between updates."""
        if state.backend.name == "numpy":
            return state.parameters.lock.read(function, *arguments)
        with self._lock:  # A GPU runs one call at a time.
            return function(*arguments)

    def _class_answers(self, x: object) -> dict[str, Answer]:
        state = (predictor := self._current_predictor()).model
        return self._read(state, class_answers, predictor, state.preprocessor.inputs(x))

    def _current_predictor(self) -> Predictor:
        if (predictor := self._predictor).model is not self._trainer.model:
            predictor = self._predictor = Predictor(self._trainer.model)
        return predictor

    def _shows_progress(self, asked: bool | None) -> bool:
        return self.backend.ranks.is_first and (is_interactive() if asked is None else asked)


def _examples(
    state: ModelState, x: object, y: object, row_weights: object, part: Part = "train"
) -> Dataset:
    state.graph.require_loss()
    return state.preprocessor.examples(x, y, row_weights, part=part)


def _sole(values: Values) -> NDArray[Any] | Values:
    return values.popitem()[1] if len(values) == 1 else values


def _unpickle(contents: files.Contents, backend_for: saved.BackendFor) -> Model:
    return Model(saved.unpack(contents, "the pickled model", backend_for))
