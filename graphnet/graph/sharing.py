"""The arrays that nodes declare while they are traced, and how nodes share them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from math import prod
from typing import NamedTuple

from graphnet.errors import PluginError, ShapeError, SpecError, suggest
from graphnet.graph.int8 import INPUT_RANGE, dequantized, scale_declarations
from graphnet.graph.topology import Topology
from graphnet.ir import Dims, DType, Tensor, apply, describe
from graphnet.ir.sizes import typical
from graphnet.plugin import Declaration
from graphnet.spec import Node, Problem

MAX_ELEMENTS = 2**31 - 1  # of an array, or of one row of a value
MAX_AXES = 16  # A window has twice as many, and NumPy allows 64.


class Source(NamedTuple):
    """The array that a node uses for one that it declares."""

    node: str
    name: str
    transposed: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.node}.{self.name}"


class ArrayTable:
    """Collects the arrays of one trace.

    A node may be traced before the owner of an array that it shares, so call `problems` at the end.
    """

    def __init__(self, graph: Topology):
        self.tensors: dict[str, Tensor] = {}  # by full name
        self.declared: defaultdict[str, dict[str, Declaration]] = defaultdict(dict)  # by node
        self._graph = graph
        self._sources: dict[tuple[str, str], Source] = {}  # so that a long chain is followed once

    def declare(self, declaration: Declaration) -> Tensor:
        """The tensor for an array that a node declares, which may be another node's."""
        node, name = declaration.node, declaration.name
        if name in self.declared[node] or not name or "." in name:
            raise PluginError(
                f"the array {name!r} of node {node!r} needs its own name, with no dot"
            )
        check_size(f"its array {name!r}", declaration.dims)
        source = self.source(node, name)
        self.declared[node][name] = declaration
        dims = _swap_last(declaration.dims) if source.transposed else declaration.dims
        form = (self._graph[source.node].int8 or {}).get(source.name)
        tensor = self._array(source.full_name, dims, "int8" if form else "float")
        tensor = dequantized(tensor, form, self._array) if form else tensor
        return (
            tensor.transpose(_swap_last(tuple(range(len(dims))))) if source.transposed else tensor
        )

    def _array(self, name: str, dims: Dims, dtype: DType = "float") -> Tensor:
        if name not in self.tensors:
            self.tensors[name] = apply("array", name=name, dims=dims, dtype=dtype)
        tensor = self.tensors[name]
        if tensor.dims != dims:
            hint = ' Check "transpose".' if tensor.dims == _swap_last(dims) else ""
            raise ShapeError(
                f"it needs the shared array {name!r} to be {describe(dims)}, but node "
                f"{tensor.origin!r} needs {describe(tensor.dims)}.{hint}"
            )
        return tensor

    def source(self, node: str, name: str) -> Source:
        """Follows `share` from node to node, to the array's owner."""
        if (node, name) not in self._sources:
            self._sources[node, name] = self._follow(Source(node, name))
        return self._sources[node, name]

    def _follow(self, start: Source) -> Source:
        source, seen = start, set()
        while source not in seen:
            seen.add(source)
            if end := self._sources.get((source.node, source.name)):
                return end._replace(transposed=end.transposed != source.transposed)
            match self._graph[source.node].share:
                case str(owner):
                    source = source._replace(node=owner)
                case dict(share) if source.name in share:
                    owner, _, array = share[source.name].rpartition(".")
                    transposed = source.transposed != share.get("transpose", False)
                    source = Source(owner, array, transposed)
                case _:
                    return source
        raise SpecError(f"its array {start.name!r} is shared in a circle. One node must own it")

    def owned(self, node: Node) -> list[Declaration]:
        """The arrays that are saved under this node's name."""
        forms = node.int8 or {}
        own = [
            replace(
                declaration,
                trainable=declaration.trainable and not node.frozen,
                is_int8=name in forms,
            )
            for name, declaration in self.declared[node.name].items()
            if self.source(node.name, name) == Source(node.name, name)
        ]
        scales = (
            scale_declarations(x.node, x.name, x.dims, forms[x.name]) for x in own if x.is_int8
        )
        return [*own, *chain.from_iterable(scales)]

    def problems(self, node: Node) -> Iterator[Problem]:
        for message in self._share_faults(node):
            yield self._graph.problem(node.name, message, "share")
        for message in self._int8_faults(node):
            yield self._graph.problem(node.name, message, "int8")

    def _int8_faults(self, node: Node) -> Iterator[str]:
        owned = {array.name: array for array in self.owned(node)} if node.int8 else {}
        for name, form in (node.int8 or {}).items():
            owner, _, array = (form.range_of or "").rpartition(".")
            others = self.owned(self._graph[owner]) if owner in self.declared else []
            if name not in owned:
                yield no_such_array(node, name, owned)
            elif form.range_of and all(other.name != array + INPUT_RANGE for other in others):
                yield f"{form.range_of!r} is no int8 array with an input range of its own."

    def _share_faults(self, node: Node) -> Iterator[str]:
        declared = self.declared[node.name]
        if isinstance(node.share, dict):
            for name in sorted(node.share.keys() - declared.keys() - {"transpose"}):
                yield no_such_array(node, name, declared)
        elif isinstance(node.share, str) and not declared and self.declared[node.share]:
            yield f"{node.op!r} has no arrays to share."
        for name in declared:
            source = self.source(node.name, name)
            owner, offered = self._graph[source.node], self.declared[source.node]
            if source.name not in offered:
                yield no_such_array(owner, source.name, offered)
            elif node.frozen and not owner.frozen:
                yield f"it is frozen, but {owner.name!r} trains their arrays. Freeze that instead."


def no_such_array(node: Node, name: str, declared: dict[str, Declaration]) -> str:
    return f"node {node.name!r} has no array {name!r}. {suggest(name, declared)}"


def check_size(what: str, dims: Dims) -> None:
    if len(dims) > MAX_AXES:
        raise ShapeError(f"{what} would have {len(dims)} axes, over the limit of {MAX_AXES}")
    if typical(prod(dims), 1) > MAX_ELEMENTS:
        raise ShapeError(
            f"{what} would be {describe(dims)}, over the limit of {MAX_ELEMENTS:,} numbers"
        )


def _swap_last(axes: Dims) -> Dims:
    """Swaps the last two axes, which are a weight's inputs and outputs, also in a convolution."""
    return (*axes[:-2], *axes[-2:][::-1])
