"""Greedy layer-wise pretraining: each hidden layer first learns to reconstruct its own input."""

from math import prod
from typing import Any

import numpy as np
from pydantic import Field

import graphnet as gn
from graphnet_passes.progress import with_progress
from graphnet_passes.statistics import activations_in_pieces
from graphnet_passes.structure import followers, hidden_layers


@gn.register("pretrain")
class Pretrain(gn.Pass):
    """Trains each hidden layer in turn as an autoencoder, on what the layers before it give."""

    needs_targets = False

    epochs: gn.Count = Field(10, description="For each layer.")
    lr: float = Field(0.003, gt=0, description="The learning rate of Adam, which trains them.")

    def prepare_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        train, graph = data.require(), model.layers
        encoders = [
            [layer, *followers(graph, layer.name, ["batch_norm", "layer_norm"])]
            for layer in hidden_layers(graph, self.nodes)
            if not layer.frozen
        ]
        encoders = [nodes for nodes in encoders if not any(node.share for node in nodes)]
        rows = [
            self._train(model, nodes, train) for nodes in with_progress(encoders, "pretrain", data)
        ]
        model.report = gn.Report(title="Pretraining: mean squared reconstruction error", rows=rows)
        return model

    def _train(self, model: gn.Model, encoder: list[gn.Node], train: gn.Dataset) -> dict[str, Any]:
        autoencoder = self._autoencoder(model, encoder)
        rng = np.random.default_rng(model.spec.train.seed)
        losses = []
        for _ in range(self.epochs):
            order = rng.permutation(train.rows)
            for _, piece in activations_in_pieces(model, train, encoder[0].inputs, order):
                losses += autoencoder.fit(piece, epochs=1, shuffle=False, progress=False).loss
        model.set_weights(autoencoder)
        first, last = np.reshape(losses, (self.epochs, -1)).mean(1)[[0, -1]]
        return {"layer": encoder[0].name, "first_epoch": first, "last_epoch": last}

    def _autoencoder(self, model: gn.Model, encoder: list[gn.Node]) -> gn.Model:
        """The encoder's nodes with the model's arrays, and a linear decoder."""
        graph, layer, backend = model.layers, encoder[0], model.backend
        [source] = layer.inputs
        *window, _, _ = graph.arrays[f"{layer.name}.weight"].dims
        seen = prod(window) * graph.shapes[source][-1]  # how many numbers one output is made from
        decoder, windows = graph.free_name("decoder"), graph.free_name("windows")
        nodes = [*encoder, gn.Node(name=decoder, op="dense", units=seen)]
        if window:
            nodes.append(_window_extractor(layer, windows, seen))
        spec = {
            "inputs": {source: {"shape": graph.shapes[source]}},
            "nodes": nodes,
            "outputs": [decoder],
            "loss": {"op": "mse", "target": windows if window else source},
            "train": {
                "optimizer": {"name": "adam", "lr": self.lr},
                "batch_size": model.spec.train.batch_size,
                "seed": model.spec.train.seed,
            },
        }
        result = gn.compile(
            spec,
            backend=backend.name,
            jit=backend.jit,
            dtype=backend.dtype.name,
            threads=backend.threads,
            comm=backend.ranks,
        )
        result.set_weights(model)
        arrays = result.layers.arrays
        result.set_masks({name: mask for name, mask in model.masks.items() if name in arrays})
        if window:
            result.set_weights({f"{windows}.weight": np.eye(seen).reshape(*window, -1, seen)})
        return result


def _window_extractor(convolution: gn.Node, name: str, size: int) -> gn.Node:
    """A frozen convolution that gives the windows which `convolution` is to reconstruct.

    Its weight must be set to the identity.
    """
    plain = dict.fromkeys(["groups", "activation", "init", "mask"])
    return convolution.replace(name=name, filters=size, bias=False, frozen=True, **plain)
