"""Follows units through primitives.

Each index of each axis gets a label. Labels that must go together are tied: the two sides of a
sum, or a value's channel and the row of the weight that reads it. Labels that must stay are
pinned. An axis without labels, as one of a named size is, can never change.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphnet.ir import Dims, Kind, Tensor, ancestors, is_named
from graphnet.ir.primitives.attention import operands_of
from graphnet.ir.sizes import typical

Labels: TypeAlias = NDArray[np.intp]
Axes: TypeAlias = list[Labels | None]


class Flow:
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        """`tensors` are all that will be followed."""
        self.head_reshapes = _head_reshapes(tensors)
        self.axes: dict[Tensor, Axes] = {}
        self.arrays: dict[str, Axes] = {}  # by full name
        self.pins: list[tuple[Labels, str]] = []  # each with the node that holds them
        self._ties: list[tuple[Labels, Labels]] = []
        self._count = 0

    def fresh(self, size: int) -> Labels:
        self._count += size
        return np.arange(self._count - size, self._count)

    def fresh_axes(self, dims: Dims) -> Axes:
        return [None if is_named([size]) else self.fresh(size) for size in dims]

    def pin(self, axes: Sequence[Labels | None], node: str) -> None:
        self.pins += [(labels, node) for labels in axes if labels is not None]

    def tie(self, axes: Sequence[Labels | None], node: str) -> Labels | None:
        """Makes several axes one. If any of them cannot change, none can."""
        first, *others = axes
        if first is None or any(labels is None for labels in others):
            self.pin(axes, node)
            return None
        self._ties += [(first, each) for each in others if each is not None and each is not first]
        return first

    def follow(self, tensor: Tensor) -> None:
        """Labels a tensor whose operands have been labelled."""
        self.axes[tensor] = self._result(tensor, *(self.axes[each] for each in tensor.operands))

    def leaders(self) -> Labels:
        """For each label, the least of those that it is tied to."""
        leaders = np.arange(self._count)
        ends = np.hstack([np.empty((2, 0), np.intp), *self._ties])
        while (ends := ends[:, ends[0] != ends[1]]).size:
            np.minimum.at(leaders, ends.max(0), ends.min(0))
            while (leaders != (higher := leaders[leaders])).any():
                leaders = higher
            ends = leaders[ends]
        return leaders

    def _result(self, y: Tensor, *operands: Axes) -> Axes:
        node, attrs = y.origin, y.attrs
        match y.op:
            case "array":
                return self.arrays.setdefault(attrs["name"], self.fresh_axes(y.dims))
            case "constant" | "uniform":
                return self.fresh_axes(y.dims)
            case "with_derivative" | "repeat" | "carry" | "final":
                return operands[0]
            case "element":
                self.pin(operands[0][:1], node)
                return operands[0][1:]
            case "stack":
                return [None, *operands[0]]
            case "loop":
                half = len(operands) // 2
                for carry, following in zip(operands[:half], operands[half:], strict=True):
                    for axis in zip(carry, following, strict=True):
                        self.tie(axis, node)
                return []
            case "attention":
                return self._attention(y, dict(zip(attrs["roles"], operands, strict=True)))
            case "reshape" if y in self.head_reshapes:
                return self._heads(y, *operands)
            case _ if y.kind is Kind.ELEMENTWISE:
                return [self.tie(axis, node) for axis in zip(*operands, strict=True)]
            case "transpose":
                return [operands[0][axis] for axis in attrs["axes"]]
            case "broadcast":
                return self._broadcast(y, *operands)
            case "reshape":
                return list(self._reshape(y, *operands))
            case "slice":
                picked = zip(operands[0], places(y), strict=True)
                return [self._picked(labels, at, node) for labels, at in picked]
            case "pad":
                return list(self._pad(y, *operands))
            case "windows":
                rank = len(attrs["size"])
                self.pin(operands[0][:rank], node)
                return [*[None] * (2 * rank), *operands[0][rank:]]
            case "sum" | "max":
                self.pin([operands[0][axis] for axis in attrs["axes"]], node)
                return [each for axis, each in enumerate(operands[0]) if axis not in attrs["axes"]]
            case "contract":
                return self._contract(y, *operands)
            case "take":
                table, indices = operands
                self.pin(table[:1], node)
                return [*indices, *table[1:]]
        self.pin([labels for axes in operands for labels in axes], node)
        return [None] * len(y.dims)

    def tie_columns(self, labels: Labels) -> Labels:
        """Ties the labels in each column of a matrix, and returns its first row."""
        self._ties.append((np.tile(labels[0], len(labels) - 1), labels[1:].ravel()))
        first: Labels = labels[0]
        return first

    def _heads(self, y: Tensor, axes: Axes) -> Axes:
        """Between [length, heads · size] and [length, heads, size]. A head goes as a whole."""
        length, labels, *size = axes
        self.pin(size, y.origin)
        if size:
            return [length, None if labels is None else labels.repeat(y.operands[0].dims[2])]
        heads = None if labels is None else self.tie_columns(labels.reshape(y.dims[1:]).T)
        return [length, heads, None]

    def _attention(self, y: Tensor, operands: dict[str, Axes]) -> Axes:
        """A head of keys goes with all that share it, unless it is the only one."""
        heads, tied = y.dims[1], []
        for role, x in operands_of(y).items():
            axes, axis = operands[role], 0 if role == "mask" else 1
            if x.dims[axis] == 1 != heads:
                self.pin(axes, y.origin)
                continue
            self.pin([*axes[:axis], *axes[axis + 1 :]], y.origin)
            labels = axes[axis]
            tied.append(None if labels is None else labels.repeat(heads // len(labels)))
        return [None, self.tie(tied, y.origin), None]

    def _picked(self, labels: Labels | None, at: Labels | None, node: str) -> Labels | None:
        if labels is None or at is None:
            self.pin([labels], node)
            return None
        return labels[at]

    def _broadcast(self, y: Tensor, axes: Axes) -> Axes:
        result: Axes = self.fresh_axes(y.dims)
        for axis in range(-len(axes), 0):
            if y.operands[0].dims[axis] == y.dims[axis]:
                result[axis] = axes[axis]
            else:
                self.pin([axes[axis]], y.origin)
        return result

    def _reshape(self, y: Tensor, axes: Axes) -> Iterator[Labels | None]:
        """Of axes that are merged or split, the last that can change carries the labels."""
        old = y.operands[0].dims
        for before, after in _matching_runs(old, y.dims):
            result: Axes = [None] * len(after)
            carriers = [(axis, labels) for axis in before if (labels := axes[axis]) is not None]
            carriers.sort(key=lambda carrier: old[carrier[0]] > 1)
            if carriers and after and not is_named(old[before.start : before.stop]):
                axis, labels = carriers.pop()
                spread = labels.reshape(-1, *[1] * (before.stop - axis - 1))
                spread = np.broadcast_to(spread, old[before.start : before.stop])
                result = self._split(spread.reshape(y.dims[after.start : after.stop]))
            self.pin([labels for _, labels in carriers], y.origin)
            yield from result

    def _split(self, labels: Labels) -> Axes:
        """Along the other axes labels are tied, which keeps a convolution's groups even."""
        varying = [axis for axis in range(labels.ndim) if np.ptp(labels, axis).any()]
        carrier = max(varying, default=labels.ndim - 1)
        lines = np.moveaxis(labels, carrier, -1).reshape(-1, labels.shape[carrier])
        first = self.tie_columns(lines)
        return [first if axis == carrier else None for axis in range(labels.ndim)]

    def _pad(self, y: Tensor, axes: Axes) -> Iterator[Labels | None]:
        """The padding gets labels too: in a concat, it is added to another input's units."""
        for labels, at, size in zip(axes, places(y), y.dims, strict=True):
            if at is None or is_named([size]) or (labels is None and len(at) == size):
                self.pin([labels], y.origin)
                yield None
                continue
            padded = self.fresh(size)
            self.tie([padded[at], labels], y.origin)
            yield padded

    def _contract(self, y: Tensor, left: Axes, right: Axes) -> Axes:
        """A sum over units is where they end, if one side is a weight."""
        first, second, result = y.attrs["axes"]
        letters = list(zip(first + second, left + right, strict=True))
        tied = {
            letter: self.tie([labels for each, labels in letters if each == letter], y.origin)
            for letter in dict(letters)
        }
        if all(operand.batched for operand in y.operands):
            self.pin([labels for letter, labels in tied.items() if letter not in result], y.origin)
        return [tied[letter] for letter in result]


def places(y: Tensor) -> Axes:
    """For each axis: which indices a slice takes, or which a pad fills. None if the data says."""
    sizes = y.dims if y.op == "slice" else y.operands[0].dims
    picks = zip(y.attrs["starts"], y.attrs["steps"], sizes, strict=True)
    return [
        None if is_named([start, size]) else start + step * np.arange(size)
        for start, step, size in picks
    ]


def _head_reshapes(tensors: Iterable[Tensor]) -> set[Tensor]:
    """Those that split an attention's operands into heads, and those that join its result."""
    found = set()
    for y in tensors:
        if y.op == "attention":
            in_heads = [operands_of(y)[role] for role in ("query", "key", "value")]
            near = ancestors(in_heads, lambda x: len(x.dims) > 2 and x.batched)
            found |= {x for x in near if len(x.dims) == 3 and _is_split(x, x.operands)}
        elif (
            y.op == "reshape" and y.operands[0].op == "attention" and _is_split(y.operands[0], [y])
        ):
            found.add(y)
    return {x for x in found if x.op == "reshape"}


def _is_split(x: Tensor, sources: Sequence[Tensor]) -> bool:
    joined = x.dims[0], x.dims[1] * x.dims[2]
    return not is_named(x.dims[1:]) and [source.dims for source in sources] == [joined]


def _matching_runs(old: Dims, new: Dims) -> Iterator[tuple[range, range]]:
    """The shortest runs of old and of new axes that hold the same elements."""
    ends = [{size: end for end, size in enumerate(accumulate(dims, mul), 1)} for dims in (old, new)]
    start = 0, 0
    for size in sorted((ends[0].keys() & ends[1].keys()) | {prod(old)}, key=typical):
        end = ends[0].get(size, 0), ends[1].get(size, 0)
        yield range(start[0], end[0]), range(start[1], end[1])
        start = end
