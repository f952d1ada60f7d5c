"""`ModelBase`: what a model holds, and how it reads data and is copied."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import prod
from typing import TYPE_CHECKING, Any, Self, TypeVar, TypeVarTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphnet.data import Dataset, Encoding, Label, Source, Split
from graphnet.data.idx import Part
from graphnet.errors import DataError, SpecError
from graphnet.graph import Graph, build_graph
from graphnet.runtime import Backend
from graphnet.spec import Spec, SpecLike
from graphnet.state.heads import Head
from graphnet.state.model_state import ModelState
from graphnet.state.parameters import ReadOnlyWeights
from graphnet.state.report import Report
from graphnet.system import Lock
from graphnet.train.trainer import Trainer

if TYPE_CHECKING:
    import networkx as nx

T = TypeVar("T")
Args = TypeVarTuple("Args")


class ModelBase:
    """The part of `Model` that `fit`, passes and checkpoints are built on.

    They hand the model to the user's code, and may give it a new trainer.
    """

    def __init__(self, trainer: Trainer):
        if not isinstance(trainer, Trainer):
            raise SpecError("a model is made by gn.compile(spec) or gn.load(path).")
        self._trainer = trainer  # A pass that runs in `fit` replaces it.
        self._lock = Lock()  # held by whoever uses the trainer or changes the model

    # Description

    @property
    def spec(self) -> Spec:
        """The model's spec, with blocks expanded and as the passes have left it."""
        return self._state.spec

    @property
    def layers(self) -> Graph:
        """A copy of the layer graph, to edit and give to `rebuild`."""
        return self._state.graph.copy()

    @property
    def graph(self) -> nx.DiGraph[str]:
        """The inputs and nodes as a networkx graph, with each one's op, shape and parameters."""
        return self.layers.network

    @property
    def backend(self) -> Backend:
        """Where and how the model runs: the device, the float type and the threads."""
        return self._state.backend

    @property
    def heads(self) -> list[Head]:
        """The nodes that the losses read, each with its target. With no loss, the outputs."""
        return list(self._state.heads)

    @property
    def classes(self) -> list[Label] | None:
        """The labels of the first output that has classes, in order. None if no output has."""
        return next((self._state.classes(head) for head in self.heads if head.classifies), None)

    @property
    def encoding(self) -> Encoding | None:
        """How the model encodes a table's columns, text and labels. None for plain arrays."""
        return self._state.preprocessor.encoding

    @property
    def tokenizer(self) -> Any:
        """A copy of the model's `tokenizers.Tokenizer`, as for decoding ids, or None."""
        encoding = self.encoding
        return encoding.tokenizer.opened() if encoding and encoding.tokenizer else None

    @property
    def features(self) -> dict[str, tuple[str, range]]:
        """For each column of the model's table: the input that it fills, and its positions."""
        graph = self._state.graph
        inputs = {name: graph.shapes[name] for name in graph.inputs}
        return self.encoding.positions(inputs) if self.encoding else {}

    @property
    def report(self) -> Report | None:
        """The report of the pass that made this model, or None."""
        return self._state.report

    @report.setter
    def report(self, report: Report | None) -> None:
        self._state.report = report

    # Arrays

    @property
    def weights(self) -> Mapping[str, NDArray[Any]]:
        """Copies of all arrays by name, running statistics included. See `set_weights`."""
        state = self._state
        return ReadOnlyWeights(self._read(state, state.parameters.read_weights))

    def set_weights(self, weights: Mapping[str, ArrayLike] | ModelBase) -> None:
        """Sets some arrays from a dict by name, or all whose names another model shares.

        If any of them does not fit, it raises a `DataError` and changes nothing.
        """
        if isinstance(weights, ModelBase):
            theirs = weights.weights
            weights = {name: theirs[name] for name in self._state.graph.arrays if name in theirs}
            if not weights:
                raise DataError("the two models have no array's name in common.")
        with self._lock:
            self._state.parameters.set_weights(weights)

    @property
    def masks(self) -> dict[str, NDArray[np.bool_]]:
        """The mask of each array that has one: False where a weight is pruned or absent."""
        state = self._state
        return self._read(state, state.parameters.read_masks)

    def set_masks(self, masks: Mapping[str, ArrayLike]) -> None:
        """Takes masks by array name, and holds the weights at zero where a mask is False.

        The masks in the spec stay in force.
        """
        with self._lock:
            self._state.parameters.set_masks(masks)

    @property
    def prunable(self) -> list[str]:
        """The names of the weights that pruning may remove."""
        arrays = self._state.graph.arrays
        return [name for name, array in arrays.items() if array.is_weight and len(array.dims) > 1]

    # Data

    def dataset(
        self, x: object, y: object = None, row_weights: object = None, *, part: Part = "train"
    ) -> Dataset:
        """Reads, checks and encodes inputs and targets once, for any method that takes them.

        `x`, `y` and `row_weights` are as for `fit`. `part` is "train" or "test", and picks the
        files of a folder that holds both. Only "train" data can teach the model new labels.
        """
        with self._lock:
            return read_examples(self._state, x, y, row_weights, part)

    def input_data(self, x: object) -> Dataset:
        """Reads, checks and encodes inputs alone, as a `Dataset` for `predict` and the like."""
        return self._state.preprocessor.inputs(x)

    def open_data(
        self, x: object, y: object = None, *, part: Part = "train", with_targets: bool = True
    ) -> Source:
        """Opens a file, folder or frame as this model reads it, and encodes nothing yet.

        The result can be given to several methods, and is read only once.
        """
        return self._state.preprocessor.open(x, y, part, with_targets)

    def split(self, data: Dataset, share: float | None = None) -> tuple[Dataset, Dataset]:
        """Returns the rows of `data` to train on, and those to hold out for validation.

        It repeats the model's saved split, unless `share` asks for another share of the rows.
        """
        with self._lock:
            return self._state.split_data(data, share)

    @property
    def validation_split(self) -> Split | None:
        """The share and the seed by which rows were held out, or None if none were."""
        return self._state.split

    @validation_split.setter
    def validation_split(self, split: Split | None) -> None:
        self._state.split = split

    # Copies

    def copy(self, **train: Any) -> Self:
        """Returns an independent copy.

        Keywords replace keys of `spec.train`, and then the copy starts a new run.
        """
        with self._lock:
            return type(self)(self._trainer.with_train(train) if train else self._trainer.copy())

    def rebuild(
        self,
        graph: Graph | SpecLike,
        weights: Mapping[str, ArrayLike] | None = None,
        encoding: Encoding | None = None,
        precision: str | None = None,
    ) -> Self:
        """Returns a model of `graph`, with this one's arrays where name and shape agree.

        `weights` then sets further arrays by name. `encoding` replaces this model's, for a graph
        with other inputs. So does `precision`, which is as for `gn.compile`.
        """
        graph = graph.copy() if isinstance(graph, Graph) else build_graph(graph)
        backend = self.backend.with_precision(precision) if precision else None
        with self._lock:
            model = type(self)(self._trainer.rebuild(graph, backend, weights or ()))
        if encoding:
            model._state.preprocessor.set_encoding(encoding)
        model.set_weights(weights or {})
        return model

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
        """Calls a function that only reads `state`. It may run beside others, between updates."""
        if state.backend.name == "numpy":
            return state.parameters.lock.read(function, *arguments)
        with self._lock:  # A GPU runs one call at a time.
            return function(*arguments)


def read_examples(
    state: ModelState, x: object, y: object, row_weights: object, part: Part = "train"
) -> Dataset:
    """Inputs with their targets. It takes no lock, so `part` must be "test" unless one is held."""
    state.graph.require_loss()
    return state.preprocessor.examples(x, y, row_weights, part=part)
