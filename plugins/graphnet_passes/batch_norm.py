"""Inserts batch normalisation."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from pydantic import Field

import graphnet as gn
from graphnet_passes.statistics import moments_of
from graphnet_passes.structure import followers, hidden_layers, tied_nodes


@gn.register("batch_norm")
class InsertBatchNorm(gn.Pass):
    """Gives each hidden dense or convolutional layer a batch norm, if it has none."""

    position: Literal["before", "after"] = Field(
        "before", description="Ahead of the layer's activation, or behind it."
    )
    eps: float = Field(1e-5, gt=0, description="The `eps` of the new nodes.")
    decay: float = Field(0.9, ge=0, le=1, description="The `decay` of the new nodes.")

    def edit_graph(self, graph: gn.Graph) -> None:
        tied, learned = tied_nodes(graph), _arrays_of_activations(graph)
        options = self.model_dump(include={"eps", "decay"}, exclude_unset=True)
        for name in [layer.name for layer in hidden_layers(graph, self.nodes)]:
            if _has_norm(graph, name):
                continue
            layer = graph[name]
            # An activation whose arrays are shared along with the layer's cannot leave its node.
            is_bound = name in tied and bool(learned[_owner(graph, layer)])
            is_ahead = self.position == "before" and not is_bound
            source = name if is_ahead else _activation_of(graph, layer)
            norm = graph.free_name(f"{name}_norm")
            graph.insert_after(source, norm, "batch_norm", **options)
            if is_ahead and layer.activation:
                _move_activation(graph, layer, norm, learned[name])
            is_direct = source == name and not graph[name].activation
            if is_direct and not layer.frozen and name not in tied:  # The norm cancels a bias.
                graph.update(name, bias=False, **_settings(graph[name], without=["bias"]))

    def adapt_model(self, old: gn.Model, new: gn.Model, data: gn.Examples) -> None:
        """Sets each new norm to add the bias that its layer lost, so that predictions stay.

        With data, the norm gets that data's statistics, so that training does not jump either.
        """
        before, graph = old.layers, new.layers
        inserted = [node for node in graph.nodes if node.name not in before]
        norms = {node.name: node.inputs[0] for node in inserted if node.op == "batch_norm"}
        lost = {name: array for name, array in old.weights.items() if name not in graph.arrays}
        owners = {node.name: [*graph.lineage(node.name)][-1] for node in inserted}
        new.set_weights(
            {
                name: lost[former]
                for name, array in graph.arrays.items()
                if (former := f"{owners.get(array.node)}.{array.name}") in lost
            }
        )

        def set_norm(norm: str, mean: Any, variance: Any) -> None:
            bias = lost.get(f"{norms[norm]}.bias", 0.0)
            values = {"running_mean": mean, "running_var": variance}
            values |= {"gamma": np.sqrt(variance + self.eps), "beta": mean + bias}
            shape = graph.shapes[norm][-1]
            new.set_weights({f"{norm}.{key}": np.full(shape, v) for key, v in values.items()})

        for norm in norms:
            set_norm(norm, 0.0, 1.0)
        if data.train and norms:
            moments = moments_of(new, data.train, list(norms.values()))
            for norm, source in norms.items():
                set_norm(norm, moments[source].mean, moments[source].variance)


def _has_norm(graph: gn.Graph, name: str) -> bool:
    nearby = [*graph.readers(name), *followers(graph, name, ["batch_norm", "dropout"])]
    return any(node.op == "batch_norm" for node in nearby)


def _activation_of(graph: gn.Graph, layer: gn.Node) -> str:
    """The node that gives the layer's activated value."""
    return layer.name if layer.activation else next(followers(graph, layer.name, []), layer).name


def _owner(graph: gn.Graph, layer: gn.Node) -> str:
    while isinstance(layer.share, str):
        layer = graph[layer.share]
    return layer.name


def _arrays_of_activations(graph: gn.Graph) -> defaultdict[str, list[str]]:
    """By layer, the arrays that its `activation` key brings, such as the slopes of a PReLU."""
    found = defaultdict(list)
    for array in graph.arrays.values():
        if array.name not in ("weight", "bias"):
            found[array.node].append(array.name)
    return found


def _move_activation(graph: gn.Graph, layer: gn.Node, norm: str, arrays: list[str]) -> None:
    """Makes the layer's `activation` a node of its own behind the norm, with its arrays."""
    keys = (
        dict(layer.activation) if isinstance(layer.activation, dict) else {"op": layer.activation}
    )
    op = str(keys.pop("op"))
    node = graph.insert_after(norm, graph.free_name(f"{layer.name}_{op}"), op, **keys)
    if arrays:
        settings = _settings(layer, without=["weight", "bias"])
        graph.update(node.name, frozen=layer.frozen or None, **settings)
    graph.update(layer.name, activation=None, **_settings(layer, without=arrays))


def _settings(node: gn.Node, without: Collection[str]) -> dict[str, Any]:
    """The node's `init` and `mask`, if they are given by array name, `without` some arrays."""
    return {
        key: {array: part for array, part in setting.items() if array not in without} or None
        for key, setting in (("init", node.init), ("mask", node.mask))
        if isinstance(setting, dict) and "name" not in setting
    }
