"""Folds batch normalisation into the layer before it."""

from collections.abc import Mapping

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Array, Values
from graphnet_passes.structure import LAYERS, only_readers, select_ops, tied_nodes


@gn.register("fold_batch_norm")
class FoldBatchNorm(gn.Pass):
    """Replaces a layer and its batch norm by one layer that predicts the same."""

    def edit_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        graph, weights, masks = model.layers, model.weights, model.masks
        tied = tied_nodes(graph)
        folded: Values = {}
        rows = []
        # Obstacles are found first, since removing one norm would put the next behind the layer.
        norms = select_ops(graph, self.nodes, ["batch_norm"])
        for norm, obstacle in [(norm, _obstacle(graph, norm, tied, masks)) for norm in norms]:
            rows.append({"norm": norm.name, "folded": not obstacle, "obstacle": obstacle})
            if not obstacle:
                folded |= _folded_arrays(norm, weights)
                graph.update(norm.inputs[0], bias=None)
                _take_out(graph, norm)
        result = model.rebuild(graph, folded)
        summary = {"folded": sum(row["folded"] is True for row in rows)}
        result.report = gn.Report(title="Folded batch norms", summary=summary, rows=rows)
        return result


def _obstacle(graph: gn.Graph, norm: gn.Node, tied: set[str], masks: Values) -> str | None:
    """Why the norm cannot be folded, or None if it can."""
    [source] = norm.inputs
    if source in graph.inputs or graph[source].op not in LAYERS or graph[source].activation:
        return "it is not directly behind a layer"
    if next(only_readers(graph, source), None) is None:
        return "something else uses the layer's value"
    if tied & {source, norm.name}:
        return "arrays are shared"
    return "the layer's bias has a mask" if f"{source}.bias" in masks else None


def _folded_arrays(norm: gn.Node, weights: Mapping[str, Array]) -> Values:
    [layer] = norm.inputs
    gamma, beta, mean, variance = (
        weights[f"{norm.name}.{array}"].astype(np.float64)
        for array in ("gamma", "beta", "running_mean", "running_var")
    )
    scale = gamma / np.sqrt(variance + norm.plugin.model_dump()["eps"])
    return {
        f"{layer}.weight": weights[f"{layer}.weight"] * scale,
        f"{layer}.bias": (weights.get(f"{layer}.bias", 0.0) - mean) * scale + beta,
    }


def _take_out(graph: gn.Graph, norm: gn.Node) -> None:
    """Removes the norm. It stays as an identity if its name or its activation is still needed."""
    if norm.activation or graph.is_output(norm.name):
        graph.update(norm.name, op="identity", **dict.fromkeys([*norm.options, "init", "mask"]))
    else:
        graph.remove(norm.name)
