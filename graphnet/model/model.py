"""`Model`: the public face of a compiled network."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphnet.data import Dataset, Encoding, Label
from graphnet.data.idx import Part
from graphnet.errors import DataError, ModelFileError, SpecError, suggest
from graphnet.graph import Graph, build_graph
from graphnet.model.checkpoints import Checkpoints
from graphnet.model.examples import gather_examples
from graphnet.model.fit import Callback, Fit
from graphnet.model.inspection import health
from graphnet.model.inspection.costs import Costs
from graphnet.model.passes import apply_pass
from graphnet.model.saving import files, saved
from graphnet.model.saving.interchange import export_onnx
from graphnet.render import preview
from graphnet.runtime import Backend
from graphnet.schedule import Schedule
from graphnet.spec import PassSpec, Spec, SpecLike
from graphnet.state import inference
from graphnet.state.dummy_batch import main_program, random_batch
from graphnet.state.fast_path import FastPath
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import ReadOnlyWeights, Values
from graphnet.state.report import Report
from graphnet.train import steps
from graphnet.train.history import History
from graphnet.train.progress import is_watched

if TYPE_CHECKING:
    import networkx as nx


class Model:
    """StepResults by `gn.compile` or `gn.load`. Threads may share one; their calls take turns.

    `x` is an array, a dict of arrays, a data frame, a path or a `Dataset`.
    Returned arrays are the caller's.
    """

    def __init__(self, core: ModelState):
        if not isinstance(core, ModelState):
            raise SpecError("a model is made by gn.compile(spec) or gn.load(path).")
        self._state = core  # internal; a pass that runs in `fit` replaces it
        self._lock = RLock()
        self._fast_path: FastPath | None = None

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
        callbacks: Sequence[Callback] = (),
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
        diagnose = progress if diagnose is None else diagnose
        hooks = callbacks, before_pass, checkpoints
        fit = Fit(self, epochs, steps, batch_size, shuffle, *hooks, progress, diagnose)
        with self._lock:
            return fit.run(x, y, row_weights, validation)

    def step(self, x: object, y: object = None, row_weights: ArrayLike | None = None) -> float:
        """Makes one update on one batch, and returns the loss before it."""
        with self._lock:
            return steps.step(self._state, self._examples(x, y, row_weights))

    def split(self, data: Dataset, share: float | None = None) -> tuple[Dataset, Dataset]:
        """Rows to train on and rows held out: the saved split again, unless `share` is new."""
        with self._lock:
            return self._state.split_data(data, share)

    # Answers

    def predict(self, x: object) -> Any:
        """The output's values in inference mode; with several outputs, a dict of them."""
        with self._lock:
            core = self._state
            if self._fast_path and (answer := self._fast_path.predict(core, x)) is not None:
                return answer
            data = core.intake.inputs(x)
            answers = inference.predictions(core, data, core.outputs)
            self._fast_path = FastPath.of(core, x, data)
            return _sole(answers)

    def predict_proba(self, x: object) -> Any:
        """[rows, classes], in the order of `classes`."""
        with self._lock:
            return _sole(inference.probabilities(self._state, self._state.intake.inputs(x)))

    def predict_label(self, x: object) -> Any:
        with self._lock:
            return _sole(inference.labels(self._state, self._state.intake.inputs(x)))

    def evaluate(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> dict[str, float]:
        """The mean loss, without penalties, and the accuracy or the RMSE and R²."""
        with self._lock:
            return inference.evaluate(self._state, self._examples(x, y, row_weights, "test"))

    # Looking inside

    def activations(
        self, x: object, nodes: Iterable[str], before_activation: bool = False
    ) -> Values:
        """The values of any nodes or inputs, in inference mode."""
        names = (nodes,) if isinstance(nodes, str) else tuple(nodes)
        with self._lock:
            core = self._state
            for name in set(names) - core.graph.shapes.keys():
                raise SpecError(f"there is no node {name!r}. {suggest(name, core.graph.shapes)}")
            return inference.node_values(core, core.intake.inputs(x), names, before_activation)

    def gradients(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> tuple[float, Values]:
        """The loss and the unclipped gradients of the next step. Changes nothing."""
        with self._lock:
            return steps.gradients(self._state, self._examples(x, y, row_weights))

    def trace(
        self, x: object, y: object = None, row_weights: ArrayLike | None = None
    ) -> dict[str, steps.NodeTrace]:
        """Each node's value and gradient in the next step. Changes nothing."""
        with self._lock:
            return steps.trace(self._state, self._examples(x, y, row_weights))

    def diagnose(self, x: object, y: object = None) -> list[str]:
        """Dead ReLUs, saturated sigmoids and vanishing gradients, layer by layer."""
        with self._lock:
            return health.diagnose(self._state, self._examples(x, y, None))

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
        with self._lock:
            return inference.curvature(self._state, self._examples(x, y, row_weights), sampled)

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
        return self.layers.network

    @property
    def schedule(self) -> Schedule:
        """That of a training step; with no loss, that of `predict`."""
        with self._lock:
            return main_program(self._state, random_batch(self._state, 1)).schedule

    @property
    def backend(self) -> Backend:
        return self._state.backend

    @property
    def costs(self) -> Costs:
        """Its `parameters`, `flops` and `bytes`."""
        return Costs(self._state)

    @property
    def classes(self) -> list[Label] | None:
        """The labels of the first output that has classes."""
        heads = [head for head in self._state.heads if head.classifies]
        return inference.classes_of(self._state, heads[0]) if heads else None

    @property
    def encoding(self) -> Encoding | None:
        """How it reads a table's columns and the user's labels."""
        return self._state.intake.encoding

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

    # Parameters

    @property
    def weights(self) -> Mapping[str, NDArray[Any]]:
        """Copies of all arrays, running statistics included. `set_weights` changes them."""
        with self._lock:
            return ReadOnlyWeights(self._state.arrays.read(self._state.arrays.weights))

    def set_weights(self, weights: Mapping[str, ArrayLike] | Model) -> None:
        """Sets any subset, or every array whose name another model shares. All or nothing."""
        if isinstance(weights, Model):
            theirs = weights.weights
            weights = {name: theirs[name] for name in self._state.graph.arrays if name in theirs}
            if not weights:
                raise DataError("the two models have no array's name in common.")
        with self._lock:
            self._state.arrays.set_weights(weights)

    @property
    def masks(self) -> dict[str, NDArray[np.bool_]]:
        """False where a weight is pruned or not connected. Parameters with no mask are left out."""
        with self._lock:
            return self._state.arrays.read_masks()

    def set_masks(self, masks: Mapping[str, ArrayLike]) -> None:
        """Holds weights at zero where their mask is False. The spec's own masks stay in force."""
        with self._lock:
            self._state.set_masks(masks)

    @property
    def prunable(self) -> list[str]:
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
        **options: Any,
    ) -> Model:
        """A new model, made by running a pass on this one."""
        entry, model = PassSpec.of(name, **options), self.copy()
        if isinstance(x, np.ndarray) and y is None and not entry.plugin.needs_targets:
            x = model._state.intake.inputs(x)
        progress = self._shows_progress(progress)
        return apply_pass(
            model, entry, gather_examples(model._state, x, y, None, validation, progress)
        )

    def copy(self, **train: Any) -> Model:
        """An independent twin. Keywords replace keys of `spec.train`, and start a new run."""
        with self._lock:
            core = self._state
            return Model(core.with_train(train) if train else core.copy(core.graph, core.counters))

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
            model = Model(self._state.rebuild(graph))
        if encoding:
            model._state.intake.adopt(encoding)
        model.set_weights(weights or {})
        return model

    def save(self, path: files.PathName, optimizer: bool = True) -> None:
        """`optimizer=False` leaves out what only resuming needs. Of ranks, the first writes."""
        if str(path).lower().endswith(".onnx"):
            raise ModelFileError(f"save would not write ONNX to {path}. Use to_onnx.")
        if not self.backend.ranks.is_first:
            return
        with self._lock:
            contents = saved.pack(self._state, optimizer)
        files.write(path, contents)

    def to_onnx(self, path: files.PathName) -> None:
        """Writes what `predict` computes, for other runtimes. Of ranks, the first writes."""
        if self.backend.ranks.is_first:
            with self._lock:
                export_onnx(self._state, path)

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[object, ...]]:
        backend = self.backend
        with self._lock:
            contents = saved.pack(self._state)
        return _unpickle, (contents, backend.name, backend.jit, backend.threads, backend.tf32)

    def __repr__(self) -> str:
        arrays = self._state.graph.arrays.values()
        parameters = sum(prod(array.dims) for array in arrays if array.trainable)
        name = f" {self.spec.name!r}" if self.spec.name else ""
        return f"<Model{name}: {parameters:,} parameters, {self._state.counters.step:,} steps>"

    def _shows_progress(self, asked: bool | None) -> bool:
        return self.backend.ranks.is_first and (is_watched() if asked is None else asked)

    def _repr_svg_(self) -> str | None:
        return preview(self.layers, self.masks)

    def _examples(self, x: object, y: object, row_weights: object, part: Part = "train") -> Dataset:
        self._state.graph.require_loss()
        return self._state.intake.examples(x, y, row_weights, part=part)


def _sole(values: Values) -> NDArray[Any] | Values:
    return values.popitem()[1] if len(values) == 1 else values


def _unpickle(contents: files.Contents, backend: str, jit: bool, threads: int, tf32: bool) -> Model:
    return Model(saved.unpack(contents, "the pickled model", backend, jit, None, threads, tf32))
