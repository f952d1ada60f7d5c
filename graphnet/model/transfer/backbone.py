"""Cuts a graph's last layer off, and puts one in its place whose size the data will give."""

from collections.abc import Collection
from typing import Any

from graphnet.data.texts import MASK
from graphnet.graph import Graph
from graphnet.graph.losses import RESHAPING, last_op
from graphnet.ir import Dims
from graphnet.spec import Node, Spec

_HEADS = ("dense", "ensemble_dense", "conv2d")
_TO_PROBABILITIES = ("softmax", "log_softmax", "sigmoid")
# What may stand between a last layer and the output.
_AFTER_HEAD = {*RESHAPING, *_TO_PROBABILITIES, "transpose", "scale", "dropout", "global_avg_pool"}
_AFTER_HEAD |= {"div", "tanh"}  # a temperature, or a soft cap
_HEAD_INIT = {"name": "normal", "std": 1e-3}  # so that the first steps do not unsettle the backbone


class Backbone:
    """The nodes that a graph's first output is computed from, without its last layer.

    A graph that ends in features, as an encoder does, has no such layer and is all backbone.
    """

    def __init__(self, graph: Graph, is_trained: bool):
        """`is_trained` says that the output was fitted to a target, and so holds no features."""
        self._graph = graph
        output = graph.spec.target_losses[0].input if graph.spec.target_losses else graph.outputs[0]
        self._mean = graph[output] if graph[output].op == "ensemble_mean" else None
        last = self._behind(self._mean.inputs[0] if self._mean else output, _AFTER_HEAD)
        # A decoder that classifies scores every position, and then takes the last real one.
        pick = graph[last] if last not in graph.inputs and graph[last].op == "take" else None
        pick = pick if pick and graph.shapes[last] == graph.shapes[pick.inputs[0]][-1:] else None
        last = pick.inputs[0] if pick else last
        is_layer = last not in graph.inputs and graph[last].op in _HEADS
        is_head = is_layer and (is_trained or _gives_scores(graph[last]))
        self._old = graph[last] if is_head else None
        moves = ("identity", "transpose")  # An imported output has its channels moved to the front.
        self.features = self._old.inputs[0] if self._old else self._behind(output, moves)
        self.head = self._old.name if self._old else graph.free_name("head")
        # The axes of the features before their channels.
        self.positions: Dims = () if self._mean else graph.shapes[self.features][:-1]
        if pick and self._old:
            inputs = [self.features, *pick.inputs[1:]]
            pick = pick.replace(name=graph.free_name(f"{self.head}.position"), inputs=inputs)
            self.nodes = [*self._ancestors(*inputs), pick]
            self.features, self.positions = pick.name, ()
        else:
            self.nodes = self._ancestors(self.features)

    def with_head(self, for_each_position: bool) -> Spec:
        """The spec of the backbone and a new head, whose units and loss are "auto"."""
        nodes, source = list(self.nodes), self.features
        if self.positions and not for_each_position:
            nodes += self._pooling()
            source = nodes[-1].name
        keys: dict[str, Any] = {"op": "dense", "init": _HEAD_INIT}
        if self._old and self._mean:  # An ensemble's members must start from different weights.
            keys = {"op": self._old.op, "init": self._old.init}
        nodes.append(Node(name=self.head, inputs=[source], units="auto", **keys))
        nodes += [self._mean.replace(inputs=[self.head], activation=None)] if self._mean else []
        return self._graph.spec.replace(nodes=nodes, outputs=None, loss="auto")

    def _pooling(self) -> list[Node]:
        """The mean over the positions; where a mask marks padding, over the real ones."""
        graph, nodes = self._graph, list[Node]()

        def add(name: str, op: str, *inputs: str, **options: Any) -> str:
            name = graph.free_name(f"{self.head}.{name}")
            nodes.append(Node(name=name, op=op, inputs=inputs, **options))
            return name

        if MASK not in graph.inputs or graph.shapes[MASK] != self.positions:
            add("mean", "global_avg_pool", self.features)
            return nodes
        mask = add("mask", "reshape", add("real", "cast", MASK, to="float"), shape=[-1, 1])
        total = add("total", "global_avg_pool", add("masked", "mul", self.features, mask))
        add("mean", "div", total, add("share", "global_avg_pool", mask))
        return nodes

    def _behind(self, name: str, ops: Collection[str]) -> str:
        """Follows `name` back through nodes of `ops`, and returns the first other one."""
        while name not in self._graph.inputs and self._graph[name].op in ops:
            node = self._graph[name]
            if node.activation and last_op(node) not in ops:
                break
            # It must divide by one number only.
            if any(self._graph.shapes[other] for other in node.inputs[1:]):
                break
            name = node.inputs[0]
        return name

    def _ancestors(self, *names: str) -> list[Node]:
        needed = set(names)
        for node in reversed(self._graph.nodes):
            needed.update(node.inputs if node.name in needed else ())
        return [node for node in self._graph.nodes if node.name in needed]


def _gives_scores(layer: Node) -> bool:
    """Whether a layer gives scores. With another activation, as in BERT's pooler, it does not."""
    return layer.activation is None or last_op(layer) in _TO_PROBABILITIES
