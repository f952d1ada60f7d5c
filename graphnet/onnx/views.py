"""Puts off transposes and reshapes until an operator needs its axes in a certain order.

graphnet has channels last and ONNX has them first. A translation in either direction keeps each
value as its last operator left it, so that nothing is moved between one layer and the next.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphnet.ir import PRIMITIVES, Dims, Layout

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class View:
    """One row of a value: the tensor `name`, read through `layout` and then reshaped to `dims`."""

    name: str
    stored: Dims
    layout: Layout
    dims: Dims

    @classmethod
    def of(cls, name: str, stored: Dims, order: Sequence[int] | None = None) -> Self:
        """`order` says which axis of the value each stored axis is."""
        layout = Layout.dense(stored)
        layout = layout if order is None else _transposed(layout, _inverse(order))
        return cls(name, stored, layout, layout.dims)

    @property
    def order(self) -> Dims:
        """The axes of `layout` as they lie in memory. Those of size 1 fit in anywhere."""
        dims, strides, _ = self.layout
        long = sorted((a for a, size in enumerate(dims) if size > 1), key=lambda a: -strides[a])
        short = [axis for axis, size in enumerate(dims) if size == 1]
        slots = [size for size in self.stored if size > 1]
        if len(self.stored) == len(dims) and slots == [dims[axis] for axis in long]:
            return tuple((long if size > 1 else short).pop(0) for size in self.stored)
        return (*short, *long)

    @property
    def is_permuted(self) -> bool:
        long = [axis for axis in self.order if self.layout.dims[axis] > 1]
        return long != sorted(long)

    def positions(self) -> NDArray[np.intp]:
        """For each stored element, its row-major position in the value."""
        numbers = np.arange(prod(self.dims)).reshape(self.layout.dims)
        return numbers.transpose(self.order).ravel()

    def reshaped(self, dims: Dims) -> "View":
        rule = PRIMITIVES["reshape"].layout
        assert rule is not None
        dims = PRIMITIVES["reshape"].shape(self.dims, dims)
        return replace(self, layout=rule(self.layout, dims) or self.layout, dims=dims)

    def in_place_of(self, name: str) -> "View":
        """A view of another tensor, which is stored as this one is."""
        return replace(self, name=name)

    def stored_form(self, constant: Array) -> Array:
        """Makes a constant that broadcasts against the value do so against what is stored."""
        if constant.size == 1:
            return constant.reshape(())
        numbers = np.broadcast_to(np.arange(constant.size).reshape(constant.shape), self.dims)
        return constant.ravel()[compact(numbers.ravel()[self.positions()].reshape(self.stored))]


Operand: TypeAlias = View | Array  # An array is the same for every row.


class Arranger(ABC):
    """Builds a graph, and adds the transposes and reshapes that cannot be put off any longer."""

    def __init__(self) -> None:
        self._moves: dict[tuple[str, str, Dims], str] = {}

    @abstractmethod
    def add_move(self, op: str, name: str, argument: Dims) -> str:
        """Adds a "transpose" or a "reshape" of each row, and returns the name of its result."""

    def plain(self, view: View) -> str:
        """A tensor that holds the value as it is."""
        name, dims = view.name, view.stored
        if view.is_permuted:
            name = self._reshape(name, dims, permuted(view.layout.dims, view.order))
            name, dims = self._move("transpose", name, _inverse(view.order)), view.layout.dims
        return self._reshape(name, dims, view.dims)

    def settled(self, view: View) -> View:
        """The same value, with an `order` that speaks of its own axes."""
        return view if view.layout.dims == view.dims else View.of(self.plain(view), view.dims)

    def transposed(self, view: View, axes: Sequence[int]) -> View:
        view = self.settled(view)
        layout = _transposed(view.layout, axes)
        return replace(view, layout=layout, dims=layout.dims)

    def arranged(self, view: View, order: Sequence[int] | None = None) -> View:
        """The same value, stored with its axes in `order`; by default, in the cheapest one."""
        view = self.settled(view)
        order = view.order if order is None else order
        moved = self.transposed(view, order)
        return View.of(self.plain(moved), moved.dims, order)

    def in_one_order(self, views: Sequence[View]) -> tuple[Dims, list[str]]:
        """An order of axes that costs little, and tensors that hold the values in it."""
        order = max(map(self.settled, views), key=lambda view: view.is_permuted).order
        return order, [self.arranged(view, order).name for view in views]

    def flat(self, view: View) -> View:
        """The same value, stored as one axis in whatever order its elements have now."""
        size = (prod(view.dims),)
        return replace(view, name=self._reshape(view.name, view.stored, size), stored=size)

    def aligned(self, operands: Sequence[Operand]) -> tuple[View, list[str | Array]]:
        """How an elementwise result will be stored, and the operands in that form."""
        dims = np.broadcast_shapes(*map(dims_of, operands))
        views = [each for each in operands if isinstance(each, View)]
        lead = max(views, key=lambda view: (view.dims == dims, view.is_permuted))
        if lead.dims == dims and all(view.in_place_of(lead.name) == lead for view in views):
            names = {view: view.name for view in views}
        else:
            order = self.settled(widened(lead, len(dims))).order
            names = {view: self.arranged(widened(view, len(dims)), order).name for view in views}
            lead = View.of("", permuted(dims, order), order)
        return lead, [names[x] if isinstance(x, View) else lead.stored_form(x) for x in operands]

    def _reshape(self, name: str, old: Dims, new: Dims) -> str:
        return name if old == new else self._move("reshape", name, new)

    def _move(self, *move: *tuple[str, str, Dims]) -> str:
        if move not in self._moves:
            self._moves[move] = self.add_move(*move)
        return self._moves[move]


def dims_of(operand: Operand) -> Dims:
    return operand.dims if isinstance(operand, View) else operand.shape


def widened(view: View, rank: int) -> View:
    return view.reshaped((1,) * (rank - len(view.dims)) + view.dims)


def permuted(values: Sequence[int], order: Sequence[int]) -> Dims:
    return tuple(values[axis] for axis in order)


def compact(array: Array) -> Array:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    while array.shape[:1] == (1,):
        array = array[0, ...]
    return array


def _inverse(order: Sequence[int]) -> Dims:
    return tuple(map(order.index, range(len(order))))


def _transposed(layout: Layout, axes: Sequence[int]) -> Layout:
    return Layout(permuted(layout.dims, axes), permuted(layout.strides, axes))
