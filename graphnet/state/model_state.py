"""All that one model holds. `Model` puts a lock and the public methods in front of it."""

from collections.abc import Mapping
from copy import deepcopy
from math import prod

from numpy.typing import ArrayLike

from graphnet.data import Dataset, Encoding, Intake, Split
from graphnet.graph import Graph
from graphnet.runtime import Backend
from graphnet.runtime.memory_limit import room_for
from graphnet.state.heads import find_heads
from graphnet.state.learning_rate import LearningRate
from graphnet.state.parameters import Parameters, Values
from graphnet.state.programs import Programs
from graphnet.state.report import Report
from graphnet.state.train_state import TrainState

DEFAULT_SHARE = 0.1


class ModelState:
    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        weights: Values,
        counters: TrainState | None = None,
        encoding: Encoding | None = None,
    ):
        self.graph = graph
        self.spec = graph.spec
        self.train = self.spec.train
        self.backend = backend
        self.outputs = tuple(graph.outputs)
        self.heads = find_heads(graph)
        self.min_rows = max(graph.min_rows.values(), default=1)
        self.intake = Intake(graph, encoding, for_gpu=backend.name == "cupy")
        self.arrays = Parameters(graph, backend, weights)
        self.counters = counters or TrainState()
        self.rates = LearningRate(self.train)
        self.programs = Programs(graph, backend, self.arrays, self.counters)
        self.split: Split | None = None
        self.report: Report | None = None

    def set_masks(self, masks: Mapping[str, ArrayLike]) -> None:
        masked = set(self.arrays.masks)
        self.arrays.set_masks(masks)
        if masked != self.arrays.masks.keys():
            self.programs.forget_updates()

    def split_for(self, share: float | None) -> Split:
        split = self.split or Split(DEFAULT_SHARE, self.train.seed)
        return split if share is None else Split(float(share), split.seed)

    def split_data(self, data: Dataset, share: float | None) -> tuple[Dataset, Dataset]:
        split = self.split_for(share)
        parts = data.split(*split)
        self.split = split
        return parts

    def copy(self, graph: Graph, counters: TrainState) -> "ModelState":
        """With the optimizer's state, if that still applies. `graph` has the same arrays."""
        weights = self.arrays.read(self.arrays.weights)
        twin = self._derive(graph, weights, deepcopy(counters))
        twin.report = self.report
        same_optimizer = twin._optimizer_type() is self._optimizer_type()
        twin.arrays.set_slots(self.arrays.read(self.arrays.slots) if same_optimizer else {})
        twin.counters.optimizer_steps = self.counters.optimizer_steps if same_optimizer else 0
        if counters.early.best is not None:
            twin.arrays.shelf = dict(self.arrays.shelf)
        return twin

    def with_train(self, changes: Mapping[str, object]) -> "ModelState":
        """A copy at the start of a new run, under other training settings."""
        if "epochs" in changes or "steps" in changes:  # One length replaces the other.
            changes = {"epochs": None, "steps": None, **changes}
        counters = self.counters.for_new_run()
        if "optimizer" not in changes:
            counters.optimizer = self.counters.optimizer
        return self.copy(Graph(self.spec.replace(train=self.train.replace(**changes))), counters)

    def rebuild(self, graph: Graph) -> "ModelState":
        """At the start of a new run. Parameters of the same name and shape carry over."""
        weights = self.arrays.read(self.arrays.weights)
        starts = initial_weights(graph) | _fitting(weights, graph)
        return self._derive(graph, starts, self.counters.for_new_run())

    def _derive(self, graph: Graph, weights: Values, counters: TrainState) -> "ModelState":
        derived = ModelState(graph, self.backend, weights, counters, self.intake.encoding)
        derived.set_masks(_fitting(self.arrays.read_masks(), graph))
        derived.split = self.split
        return derived

    def _optimizer_type(self) -> type:
        return type(self.train.optimizers[self.counters.optimizer].plugin)


def initial_weights(graph: Graph) -> Values:
    sizes = [prod(array.dims) for array in graph.arrays.values()]
    # They start as float64. One at a time is copied as it is drawn, and then all into the model.
    with room_for(8 * sum(sizes) + max(8 * max(sizes, default=0), 4 * sum(sizes)), "the weights"):
        return graph.initial_values(graph.spec.train.seed)


def _fitting(values: Values, graph: Graph) -> Values:
    return {
        name: value
        for name, value in values.items()
        if name in graph.arrays and graph.arrays[name].dims == value.shape
    }
