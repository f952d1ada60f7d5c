"""The `unit` and `feature` levels."""

from collections.abc import Sequence

import numpy as np

import graphnet as gn
from graphnet_passes.obd.level import Method
from graphnet_passes.obd.structured.ablation import raised_to_measured
from graphnet_passes.obd.structured.base import Labels, StructuredLevel
from graphnet_passes.obd.structured.ranking import Ranking
from graphnet_passes.statistics import Values
from graphnet_passes.structure import is_hidden


class Units(StructuredLevel):
    """Neurons, filters, heads and recurrent units of hidden layers."""

    noun = "unit"

    @staticmethod
    def unit_map(model: gn.Model) -> gn.UnitMap:
        return gn.UnitMap(model.layers)

    @staticmethod
    def chosen(model: gn.Model, units: gn.UnitMap, nodes: Sequence[str] | None) -> Labels:
        graph, layers = model.layers, units.layers
        names = [node.name for node in graph.select(nodes) if node.name in layers]
        hidden = [name for name in names if is_hidden(graph, name) or layers[name].max() >= 0]
        if not hidden:
            where = "the model has" if nodes is None else f"`nodes` {list(nodes)} names"
            raise gn.SpecError(f"{where} no hidden layer, and output units are never removed.")
        return {name: list(range(len(layers[name]))) for name in hidden}

    def encoding(self, model: gn.Model, stays: Values) -> gn.Encoding | None:
        return model.encoding


class Features(StructuredLevel):
    """The columns of a table, or else the last axis of each input."""

    noun = "feature"

    @staticmethod
    def unit_map(model: gn.Model) -> gn.UnitMap:
        labels = _feature_labels(model)
        numbers = {name: np.unique(each, return_inverse=True)[1] for name, each in labels.items()}
        return gn.UnitMap(model.layers, numbers)

    @staticmethod
    def chosen(model: gn.Model, units: gn.UnitMap, nodes: Sequence[str] | None) -> Labels:
        if nodes is not None:
            raise gn.SpecError("features belong to inputs, not to nodes. Leave out `nodes`.")
        return _feature_labels(model)

    def rank(
        self, model: gn.Model, saliency: Values, sample: gn.Dataset | None, method: Method
    ) -> Ranking:
        rises: dict[int, float] = {}
        if method.is_loss and sample:
            saliency, rises = raised_to_measured(model, self.unit_map(model), saliency, sample)
        ranking = super().rank(model, saliency, sample, method)
        # After a refit, two features that say the same would both seem to count for nothing.
        ranking.by_unit[list(rises)] = list(rises.values())
        return ranking

    def encoding(self, model: gn.Model, stays: Values) -> gn.Encoding:
        gone = [
            column
            for column, (name, span) in model.features.items()
            if name in stays and not stays[name][span.start % len(stays[name])]
        ]
        encoding = (model.encoding or gn.Encoding()).without(gone)
        for name, positions in self.positions.items():
            if len(positions) < (width := len(self.first_labels[name])):
                encoding = encoding.picking(name, width, positions)
        return encoding


def _feature_labels(model: gn.Model) -> Labels:
    """A categorical column fills several indices, which then have one name."""
    graph = model.layers
    shapes = {name: graph.shapes[name] for name in graph.inputs}
    labels: Labels = {name: list(range(dims[-1])) for name, dims in shapes.items() if dims}
    for column, (name, span) in model.features.items():
        if len(shapes[name]) == 1:
            labels[name][span.start : span.stop] = [column] * len(span)
    return labels
