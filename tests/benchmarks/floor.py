"""The least time that a network's products could take here, by the direct method."""

from dataclasses import dataclass
from math import prod

from graphnet.graph import build_graph


@dataclass(frozen=True)
class Work:
    """Multiply-adds for one row, or in `values` and `weights`, numbers held."""

    forward: int
    backward: int  # to the layers' inputs, but not to the data
    values: int
    weights: int

    @property
    def training(self) -> int:
        return 2 * self.forward + self.backward  # the weights' gradients cost a forward pass


def work(spec: dict) -> Work:
    graph = build_graph(spec)
    shapes, arrays, forward, backward = graph.shapes, graph.arrays, 0, 0
    for node in graph.nodes:
        if node.op in ("dense", "conv2d", "conv_transpose2d"):
            places = shapes[node.inputs[0] if node.op == "conv_transpose2d" else node.name][:-1]
            count = prod(places) * prod(arrays[f"{node.name}.weight"].dims)
        elif node.op == "attention":
            length, width = shapes[node.name]
            keys = (length + 1) // 2 if node.plugin.causal else length
            count = length * width * (4 * width + 2 * keys)
        elif node.op in ("lstm", "gru"):
            driven, recalled = (
                shapes[node.inputs[0]][0] * prod(arrays[f"{node.name}.{name}"].dims)
                for name in ("weight", "recurrent")
            )
            forward, backward, count = forward + recalled, backward + recalled, driven
        else:
            continue
        forward += count
        backward += 0 if node.inputs[0] == "x" else count
    values = sum(prod(shape) for shape in shapes.values())
    return Work(forward, backward, values, sum(prod(array.dims) for array in arrays.values()))
