"""Finds where units end: in the product of a node's input with a weight."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphnet.graph.graph import Graph
from graphnet.graph.tracing import Trace
from graphnet.graph.units.flow import Labels
from graphnet.ir import Kind, Tensor, ancestors

Indices: TypeAlias = NDArray[np.int32]

_SIGNS = {("add", 0): 1, ("add", 1): 1, ("subtract", 1): -1}  # by op and operand


class Offset(NamedTuple):
    """An array that is added to a product: a bias, or the running mean of a batch norm."""

    name: str
    sign: int
    uses: int  # in the whole graph


@dataclass(frozen=True)
class Reader:
    """A dense layer, a convolution or the like, as a matrix product for each of its groups."""

    source: str  # the node or input that it reads
    weight: str
    uses: int  # of the weight, in the whole graph
    offset: Offset | None  # with a value for each group and output
    units: Labels  # the unit that each of a group's inputs belongs to, or -1
    # [groups, inputs, places]: indices into a flattened row of the source; -1 is padding.
    patches: Callable[[], Indices]
    # [groups, inputs, outputs]: indices into the flattened weight.
    cells: Callable[[], Indices]


def find_readers(
    graph: Graph, traced: Trace, units_of: Callable[[Tensor], list[Labels]]
) -> Iterator[Reader]:
    usage = _Usage([value for name, value in traced.values.items() if graph.is_output(name)])
    for product in (tensor for tensor in usage.tensors if tensor.op == "contract"):
        *sides, result = product.attrs["axes"]
        operands = sorted(zip(product.operands, sides, strict=True), key=lambda at: at[0].batched)
        (weight, of_weight), (data, of_data) = operands
        sources = {traced.values[name]: name for name in graph[product.origin].inputs}
        data_views, weight_views = _views(data, sources), _views(weight, ())
        if not (data.batched and data_views[0] in sources and weight_views[0].op == "array"):
            continue
        groups = [letter for letter in result if letter in of_weight and letter in of_data]
        inputs = [letter for letter in of_weight if letter not in result]
        places = [letter for letter in result if letter not in of_weight]
        outputs = [letter for letter in result if letter not in of_data]
        axes = dict(zip(of_weight, units_of(weight), strict=True))
        units = reduce(np.maximum.outer, [axes[letter] for letter in inputs], np.array([-1]))
        if units.max() >= 0:
            is_channels_last = list(result) == places + groups + outputs
            offset = usage.offset(product, weight.row_size // units.size)
            yield Reader(
                source=sources[data_views[0]],
                weight=weight_views[0].attrs["name"],
                uses=usage.counts[weight_views[0]],
                offset=offset if is_channels_last else None,
                units=units.ravel(),
                patches=partial(_indices, data_views, of_data, [groups, inputs, places]),
                cells=partial(_indices, weight_views, of_weight, [groups, inputs, outputs]),
            )


class _Usage:
    """Who uses each tensor."""

    def __init__(self, ends: list[Tensor]):
        self.tensors = ancestors(ends)
        self.counts = dict.fromkeys(self.tensors, 0) | dict.fromkeys(ends, 1)  # through views
        self._users: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in reversed(self.tensors):
            for operand in tensor.operands:
                self._users[operand].append(tensor)
                self.counts[operand] += self.counts[tensor] if tensor.kind is Kind.VIEW else 1

    def offset(self, value: Tensor, channels: int) -> Offset | None:
        """The array that is added to each channel of `value` before anything else sees it."""
        while self.counts[value] == 1 and self._users[value]:
            [user] = self._users[value]
            if user.op == "reshape":
                value = user
                continue
            for place, other in enumerate(user.operands):
                array = other.operands[0] if other.op == "broadcast" else other
                is_fitting = array.dims[-1:] == value.dims[-1:] == (channels,) == (array.row_size,)
                if array.op == "array" and is_fitting and (user.op, place) in _SIGNS:
                    return Offset(array.attrs["name"], _SIGNS[user.op, place], self.counts[array])
            break
        return None


def _views(tensor: Tensor, ends: Container[Tensor]) -> list[Tensor]:
    """The views and pads that lead to `tensor`, after what they start from."""
    chain = [tensor]
    while tensor not in ends and (tensor.kind is Kind.VIEW or tensor.op == "pad"):
        chain.append(tensor := tensor.operands[0])
    return chain[::-1]


def _indices(views: list[Tensor], letters: str, parts: list[list[str]]) -> Indices:
    """Where each element of the last view comes from, with the axes of each part merged."""
    start, *steps = views
    numbers = np.arange(1, start.row_size + 1, dtype=np.int32).reshape(1, *start.dims)
    for step in steps:
        assert step.primitive.compute is not None
        numbers = step.primitive.compute(np, numbers, **step.attrs)
    order = [letters.index(letter) for part in parts for letter in part]
    shape = [prod(views[-1].dims[letters.index(letter)] for letter in part) for part in parts]
    indices: Indices = numbers[0].transpose(order).reshape(shape) - 1
    return indices
