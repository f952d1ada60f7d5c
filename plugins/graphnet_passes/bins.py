"""Fits the bins of piecewise linear embeddings to the training rows."""

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Array, activations_in_pieces
from graphnet_passes.structure import select_ops

_OPS = ("piecewise_embedding", "mixed_embedding")
_MOST_ROWS = 20_000
_RESOLUTION = 1e-4  # Closer numbers count as one, so that rounding cannot cross a whole bin.


@gn.register("quantile_bins")
class QuantileBins(gn.Pass):
    """Before training, makes an embedding's bins narrow where a column's values are dense."""

    needs_targets = False

    def prepare_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        nodes = select_ops(model.layers, self.nodes, _OPS)
        if (train := data.train) is None:  # A stream keeps the equal bins.
            return model
        rng = np.random.default_rng(model.spec.train.seed)
        rows = rng.choice(train.rows, min(train.rows, _MOST_ROWS), replace=False)
        for node in nodes:
            name = f"{node.name}.edges"
            if node.frozen or node.share or model.weights[f"{node.name}.rise"].any():
                continue  # What has been learned holds only for the bins that it was learned in.
            count = len(model.weights[name])
            columns = _sample(model, train, node.inputs[0], rows).T
            model.set_weights({name: np.stack([_edges(x, count) for x in columns], axis=1)})
        return model


def _sample(model: gn.Model, data: gn.Dataset, node: str, rows: Array) -> Array:
    """[rows, columns]. Where a row has several members or positions, the rows take turns."""
    pieces = []
    for _, values in activations_in_pieces(model, data, [node], rows):
        x = np.reshape(values[node], (len(values[node]), -1, model.layers.shapes[node][-1]))
        pieces.append(x[np.arange(len(x)), np.arange(len(x)) % x.shape[1]])
    return np.concatenate(pieces)


def _edges(column: Array, count: int) -> Array:
    """Values of the column, in order. If it has too few, the last repeats, for empty bins.

    A value weighs the root of its count. With plain quantiles, a column that is mostly 0 would
    have no bins left for its other values.
    """
    values, counts = np.unique(np.round(column / _RESOLUTION) * _RESOLUTION, return_counts=True)
    if len(values) > count:
        weights = np.sqrt(counts)
        ranks = weights.cumsum() - weights / 2
        places = np.interp(np.linspace(ranks[0], ranks[-1], count), ranks, np.arange(len(values)))
        values = values[np.unique(np.rint(places).astype(int))]
    return np.pad(values, (0, count - len(values)), "edge")
