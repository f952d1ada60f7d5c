"""Finds where units end: in the product of a node's input with a weight."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

from graphnet.graph.graph import Graph
from graphnet.graph.tracing import Trace
from graphnet.graph.units.flow import Labels
from graphnet.ir import Kind, Tensor, ancestors

_SIGNS = {("add", 0): 1, ("add", 1): 1, ("subtract", 1): -1}  # by op and operand


class Offset(NamedTuple):
    """An array that is added to a product: a bias, or the running mean of a batch norm."""

    name: str
    sign: int
    uses: int  # in the whole graph


class Reader(NamedTuple):
    """The product of a dense layer, a convolution or the like, with its weight."""

    node: str
    weight: str
    uses: int  # of the weight, in the whole graph
    offset: Offset | None  # with a value for each output
    reads_units: bool  # whether it sums over any that can be removed


def find_readers(
    graph: Graph, traced: Trace, units_of: Callable[[Tensor], list[Labels]]
) -> Iterator[Reader]:
    usage = _Usage([value for name, value in traced.values.items() if graph.is_output(name)])
    for product in (x for x in usage.tensors if x.op == "contract" and not x.loop):
        *sides, result = product.attrs["axes"]
        operands = sorted(zip(product.operands, sides, strict=True), key=lambda at: at[0].batched)
        (weight, of_weight), (data, _) = operands
        array = weight
        while array.kind is Kind.VIEW:
            [array] = array.operands
        axes = zip(of_weight, units_of(weight), strict=True)
        summed = [units for letter, units in axes if letter not in result]
        if data.batched and array.op == "array":
            channels = [letter for letter in result if letter in of_weight]
            offset = usage.offset(product, weight.row_size // prod(map(len, summed)))
            yield Reader(
                node=product.origin,
                weight=array.attrs["name"],
                uses=usage.counts[array],
                offset=offset if result.endswith("".join(channels)) else None,
                reads_units=any(units.max() >= 0 for units in summed),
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
