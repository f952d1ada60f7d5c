"""The units of a graph, and the smaller graph that is left without some."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphnet.errors import GraphnetError, SpecError
from graphnet.graph.graph import Graph
from graphnet.graph.inits import by_array
from graphnet.graph.tracing import trace
from graphnet.graph.units.flow import Axes, Flow, Labels
from graphnet.graph.units.readers import Reader, find_readers
from graphnet.graph.units.resizing import (
    Kept,
    follows,
    head_options,
    results,
    shape_options,
    slice_options,
    width_option,
    width_options,
)
from graphnet.ir import Dims, Tensor, ancestors
from graphnet.ir.narrowing import needed_positions
from graphnet.ir.sizes import value_of
from graphnet.spec import Input, Node

Units = Sequence[int] | Labels


class Product(NamedTuple):
    """A matrix product or an attention, with the units whose loss makes it smaller."""

    node: str
    is_attention: bool
    times: float  # how often it is made for one row
    axes: list[Labels]  # for each of its loops, the unit at each index

    @property
    def multiplications(self) -> float:
        """For one row."""
        return self.times * prod(map(len, self.axes))


class UnitMap:
    """Numbers the units that can be removed, from 0 to below `count`. -1 marks all else.

    A unit is an index of a layer's last axis, with everything that must go when it goes: layers
    whose values are added share their units. Of attention, it is a head. With `features`, the
    units start at these inputs instead; each is given a number for each index of its last axis,
    and equal numbers go together.
    """

    def __init__(self, graph: Graph, features: Mapping[str, Units] | None = None):
        self._graph, self._sizes = graph, graph.example_sizes
        self._traces = {training: trace(graph, training) for training in (False, True)}
        options = {
            node.name: width_option(graph, node, self._traces[False]) for node in graph.nodes
        }
        self._options = {name: option for name, option in options.items() if option}
        self._tensors = {
            mode: ancestors(
                [
                    *(x for node in graph.nodes for x in results(each, node.name)),
                    *each.values.values(),
                ]
            )
            for mode, each in self._traces.items()
        }
        self._attentions = {
            x.origin: x
            for x in self._tensors[False]
            if x.op == "attention" and graph[x.origin].op == "attention"
        }
        self._flow = Flow([*self._tensors[False], *self._tensors[True]])
        self._starts = self._follow(features)
        self._leaders = self._flow.leaders()
        self._number()
        for trial in list(self._trials()):
            for node in list(self._misfits(trial)):
                self._flow.pin([self._around(node)], node.name)
        self._number()

    @property
    def layers(self) -> dict[str, Labels]:
        """By layer or input, the unit at each index of its last axis, or of its heads."""
        return {name: self._units[labels] for name, labels in self._starts.items()}

    @property
    def stops(self) -> dict[str, str]:
        """By layer or input that has units which must stay: the first node that holds them."""
        pins = self._flow.pins
        firsts = {name: self._holders[labels].min() for name, labels in self._starts.items()}
        return {name: pins[first][1] for name, first in firsts.items() if first < len(pins)}

    @cached_property
    def recurrent_weights(self) -> list[str]:
        """The matrices that a loop multiplies by, along their first axis. They are no `readers`."""
        products = (x for x in self._tensors[False] if x.loop and x.op == "contract")
        factors = [side for x in products for side in x.operands if not side.batched]
        arrays = (x for x in ancestors(factors) if x.op == "array" and len(x.dims) == 2)
        return list(dict.fromkeys(x.attrs["name"] for x in arrays))

    @cached_property
    def readers(self) -> list[Reader]:
        """The products with a weight, outside loops. Units end in them."""
        return list(find_readers(self._graph, self._traces[False], self._units_of))

    @cached_property
    def products(self) -> list[Product]:
        """The products and attentions that predict one row."""
        found = []
        for y in self._tensors[False]:
            times = value_of(y.loop.length, self._sizes) if y.loop else 1.0
            times /= value_of(y.dims[0], self._sizes) if y in self._narrow else 1
            if y.op == "attention":
                axes = [*self._units_of(y), self._units_of(y.operands[1])[0]]
                found.append(Product(y.origin, True, 2 * times, axes))
            elif y.op == "contract":
                axes = [units for side in y.operands for units in self._units_of(side)]
                by_letter = dict(zip("".join(y.attrs["axes"][:2]), axes, strict=True))
                found.append(Product(y.origin, False, times, list(by_letter.values())))
        return found

    @cached_property
    def work(self) -> NDArray[np.float64]:
        """The multiplications that each unit adds to the products in predicting one row."""
        work = np.zeros(self.count + 1)
        for product in self.products:
            for units in product.axes:
                np.add.at(work, units, product.multiplications / len(units))
        return work[:-1]

    @property
    def narrowed_nodes(self) -> set[str]:
        """The nodes that `predict` computes at one position only, since no other is read."""
        return {name for name, x in self._traces[False].values.items() if x in self._narrow}

    def of_node(self, name: str) -> list[Labels]:
        """For each axis of a node's value, the unit at each index. Unknown, it has none."""
        values = self._traces[False].values
        return self._units_of(values[name]) if name in values else []

    def along(self, array: str) -> list[Labels]:
        """For each axis of an array, the unit at each index."""
        return self._on(self._flow.arrays.get(array), self._graph.arrays[array].dims)

    def sliced(self, array: str, values: ArrayLike, removed: Units) -> NDArray[Any]:
        """What is left of an array's values, or of its mask."""
        kept = [~np.isin(units, removed) for units in self.along(array)]
        left = np.asarray(values)
        for axis, stays in enumerate(kept):
            left = left if stays.all() else left.compress(stays, axis)
        return left

    def allowed(self, removed: Units) -> Labels:
        """`removed`, less the latest of any units whose loss a node cannot follow."""
        removed = np.asarray(removed, np.intp)
        while node := next(self._misfits(removed), None):
            near = self._units[self._around(node)]
            removed = np.delete(removed, np.flatnonzero(np.isin(removed, near))[-1])
        return removed

    def without(self, removed: Units) -> Graph:
        """The graph that computes the same, but for what these units added to their readers."""
        if node := next(self._misfits(removed), None):
            raise SpecError(f"node {node.name!r} cannot follow the loss of these units.")
        spec = self._graph.spec
        inputs = {name: self._input(name, each, removed) for name, each in spec.inputs.items()}
        nodes = [self._with_settings(self._resized(node, removed), removed) for node in spec.nodes]
        return Graph(spec.replace(inputs=inputs, nodes=nodes))

    @cached_property
    def _narrow(self) -> dict[Tensor, int]:
        values = self._traces[False].values
        return needed_positions([values[name] for name in values if self._graph.is_output(name)])

    def _follow(self, features: Mapping[str, Units] | None) -> dict[str, Labels]:
        """Labels every tensor of both modes. Returns the labels at which units start."""
        flow, graph = self._flow, self._graph
        starts = {name: flow.fresh(len(each))[each] for name, each in (features or {}).items()}
        for mode, traced in self._traces.items():
            inputs = {traced.values[name]: name for name in features or ()}
            layers = {traced.before_activation[name]: name for name in self._options}
            for tensor in self._tensors[mode]:
                flow.follow(tensor)
                others, last = flow.axes[tensor][:-1], flow.axes[tensor][-1:]
                if tensor in inputs:
                    flow.axes[tensor] = [*others, starts[inputs[tensor]]]
                elif tensor in layers and features is not None:
                    flow.pin(last, layers[tensor])
                    flow.axes[tensor] = [*others, None]
                elif tensor in layers and last[0] is not None:
                    flow.tie_columns(last[0].reshape(self._options[layers[tensor]][1], -1))
                    starts.setdefault(layers[tensor], last[0])
                elif self._attentions.get(tensor.origin) is tensor and features is None:
                    starts |= {} if others[1] is None else {tensor.origin: others[1]}
            for name in filter(graph.is_output, traced.values):
                flow.pin(flow.axes[traced.values[name]], name)
        for loss in graph.losses:
            if loss.target in graph.inputs:
                flow.pin([starts.get(loss.target)], loss.input)
        return starts

    def _number(self) -> None:
        leaders, pins = self._leaders, self._flow.pins
        holders = np.full(len(leaders), len(pins))
        for place, (labels, _) in reversed(list(enumerate(pins))):
            holders[leaders[labels]] = place
        self._holders = holders[leaders]  # for each label, the first pin on it
        starts = _joined(self._starts.values())
        free = np.unique(leaders[starts[self._holders[starts] == len(pins)]])
        numbers = np.full(len(leaders), -1)
        numbers[free] = np.arange(len(free))
        self._units: Labels = numbers[leaders]  # for each label
        self.count = len(free)

    def _trials(self) -> Iterator[Labels]:
        """Each layer's first unit, and all but its first two. Few ops follow only other cuts."""
        layers = [np.unique(units[units >= 0]) for units in self.layers.values()]
        firsts, spared, lasts = (
            _joined(units[part] for units in layers)
            for part in (slice(1), slice(2), slice(-1, None))
        )
        yield np.setdiff1d(firsts, lasts)
        yield np.setdiff1d(np.arange(self.count), spared)

    def _misfits(self, removed: Units) -> Iterator[Node]:
        """The nodes that would not compute the same without these units."""
        stays = ~np.isin(np.append(np.arange(self.count), -1), removed)

        def kept(tensor: Tensor) -> list[NDArray[np.bool_]]:
            return [stays[units] for units in self._units_of(tensor)]

        for node in self._graph.nodes:
            near = self._units[self._around(node)]
            if not stays[near].all() and not self._follows(node, np.flatnonzero(~stays), kept):
                yield node
                stays[near] = True  # so that later nodes are not blamed for this one

    def _follows(self, node: Node, removed: Units, kept: Kept) -> bool:
        try:
            smaller, modes = self._resized(node, removed), self._traces.items()
            return all(follows(self._graph, smaller, each, kept, mode) for mode, each in modes)
        except GraphnetError:
            return False

    def _around(self, node: Node) -> Labels:
        """The labels on a node's inputs, on its value and on its heads."""
        traced = self._traces[False]
        tensors = [traced.before_activation[node.name], *(traced.values[x] for x in node.inputs)]
        tensors += [self._attentions[node.name]] if node.name in self._attentions else []
        return _joined(each for x in tensors for each in self._flow.axes[x] if each is not None)

    def _units_of(self, tensor: Tensor) -> list[Labels]:
        return self._on(self._flow.axes[tensor], tensor.dims)

    def _on(self, axes: Axes | None, dims: Dims) -> list[Labels]:
        return [
            np.full(value_of(size, self._sizes), -1) if labels is None else self._units[labels]
            for labels, size in zip(axes or [None] * len(dims), dims, strict=True)
        ]

    def _stays(self, name: str, removed: Units) -> NDArray[np.bool_]:
        return ~np.isin(self._units[self._starts[name]], removed)

    def _resized(self, node: Node, removed: Units) -> Node:
        value = self._traces[False].before_activation[node.name]
        if node.op in ("reshape", "parameter"):
            kept = [~np.isin(units, removed) for units in self._units_of(value)]
            return node.replace(**shape_options(node, kept))
        if node.op == "slice" and value.op == "slice":
            kept = [~np.isin(units, removed) for units in self._units_of(value.operands[0])]
            return node.replace(**slice_options(node, value, kept))
        if node.name not in self._starts or (stays := self._stays(node.name, removed)).all():
            return node
        if node.name in self._attentions:
            return node.replace(**head_options(node, self._attentions[node.name], int(stays.sum())))
        option, copies = self._options[node.name]
        return node.replace(**width_options(node, option, int(stays.sum()) // copies))

    def _with_settings(self, node: Node, removed: Units) -> Node:
        """With what is left of its literal `init` and its `mask`."""
        declared = self._traces[True].table.declared[node.name]
        for key, setting in (("init", node.init), ("mask", node.mask)):
            parts = by_array(setting, declared)
            literals = {
                name: self.sliced(f"{node.name}.{name}", part, removed).tolist()
                for name, part in parts.items()
                if isinstance(part, list)
            }
            node = node.replace(**{key: parts | literals}) if literals else node
        return node

    def _input(self, name: str, spec: Input, removed: Units) -> Input:
        if name not in self._starts:
            return spec
        stays = self._stays(name, removed)
        scalings = {
            key: np.compress(stays, value).tolist()
            for key in ("divide", "mean", "std")
            if isinstance(value := getattr(spec, key), tuple)
        }
        return spec.replace(shape=(*spec.shape[:-1], int(stays.sum())), **scalings)


def _joined(parts: Iterable[Labels]) -> Labels:
    return np.concatenate([np.empty(0, np.intp), *parts])
