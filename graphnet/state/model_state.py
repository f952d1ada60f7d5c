"""A graph with its parameters and its encoding: all that prediction needs."""

from collections.abc import Collection
from math import prod

import numpy as np

from graphnet.data import Dataset, Encoding, Label, Preprocessor, Split
from graphnet.errors import DataError
from graphnet.graph import Graph
from graphnet.runtime import Backend, on_host
from graphnet.runtime.memory_limit import room_for
from graphnet.state.heads import Head, find_heads
from graphnet.state.parameters import Parameters, Values
from graphnet.state.programs import Programs
from graphnet.state.report import Report

DEFAULT_SHARE = 0.1  # the share of the rows that is held out for validation


class ModelState:
    """What a `Model` holds apart from its training run. Its graph never changes."""

    def __init__(
        self, graph: Graph, backend: Backend, weights: Values, encoding: Encoding | None = None
    ):
        self.graph = graph
        self.spec = graph.spec
        self.train = self.spec.train
        self.backend = backend
        self.outputs = tuple(graph.outputs)
        self.heads = find_heads(graph)
        self.min_rows = max(graph.min_rows.values(), default=1)
        self.preprocessor = Preprocessor(graph, encoding, for_gpu=backend.name == "cupy")
        self.parameters = Parameters(graph, backend, weights)
        self.programs = Programs(graph, backend, self.parameters)
        self.split: Split | None = None  # how the validation rows were held out
        self.report: Report | None = None  # of the pass that made this model

    def classes(self, head: Head) -> list[Label]:
        """The labels of a head's classes, in the order of their numbers."""
        encoding = self.preprocessor.encoding
        if encoding and head.target in encoding.classes:
            return list(encoding.classes[head.target])
        return list(range(head.dims[-1] if head.task == "classes" else 2))

    def split_for(self, share: float | None) -> Split:
        """The saved split or else the default one, with `share` in place of its own if given."""
        split = self.split or Split(DEFAULT_SHARE, self.train.seed)
        return split if share is None else Split(float(share), split.seed)

    def split_data(self, data: Dataset, share: float | None) -> tuple[Dataset, Dataset]:
        """Returns the rows to train on and the rows held out, and remembers the split."""
        if self.spec.data and self.spec.data.split_columns and not data.split_keys:
            raise DataError(
                "to hold rows out by data.time or data.group, the data must be a table with "
                f"{' and '.join(map(repr, self.spec.data.split_columns))}."
            )
        if self.spec.data and self.spec.data.window and not data.split_keys:
            raise DataError("to hold out the end of a series, give its table, and not its windows.")
        split = self.split_for(share)
        parts = data.split(*split)
        self.split = split
        return parts

    def rebuild(
        self, graph: Graph, backend: Backend | None = None, to_be_set: Collection[str] = ()
    ) -> "ModelState":
        """A new state of `graph`. Arrays and masks of the same name and shape carry over.

        The caller sets the arrays `to_be_set`, so no random numbers are drawn for them.
        """
        weights = {
            name: on_host(values)  # not copied, since the new parameters copy it
            for name, values in _fitting(self.parameters.weights, graph).items()
            if graph.arrays[name].is_int8 == self.graph.arrays[name].is_int8
        }
        for name in graph.arrays.keys() & to_be_set:
            weights[name] = np.zeros(graph.arrays[name].dims, np.int8)
        if weights.keys() != graph.arrays.keys():
            weights = initial_weights(graph) | weights
        rebuilt = ModelState(graph, backend or self.backend, weights, self.preprocessor.encoding)
        rebuilt.parameters.set_masks(_fitting(self.parameters.read_masks(), graph))
        rebuilt.split = self.split
        return rebuilt


def initial_weights(graph: Graph) -> Values:
    sizes = [prod(array.dims) for array in graph.arrays.values()]
    # The weights are drawn in float64, with one temporary copy at a time, and then converted.
    with room_for(8 * sum(sizes) + max(8 * max(sizes, default=0), 4 * sum(sizes)), "the weights"):
        return graph.initial_values(graph.spec.train.seed)


def _fitting(values: Values, graph: Graph) -> Values:
    return {
        name: value
        for name, value in values.items()
        if name in graph.arrays and graph.arrays[name].dims == value.shape
    }
