"""Adds the reshapes, transposes and broadcasts that a view cannot put off any longer."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from math import inf, prod

from graphnet.errors import ShapeError
from graphnet.ir import Dims, describe
from graphnet.ir.sizes import can_match, is_named, typical
from graphnet.onnx.views import (
    BATCH,
    MIXES_ROWS,
    REPEATED,
    Array,
    Axis,
    DifferentSizes,
    Factor,
    View,
    exact_quotient,
    has_batch,
    size_of,
    stored_places,
)


class LayoutBuilder(ABC):
    """The base of both translations. It adds *moves*: transposes, reshapes and broadcasts."""

    def __init__(self) -> None:
        self._moves: dict[tuple[str, str, Dims], str] = {}

    @abstractmethod
    def add_move(self, op: str, name: str, old: Dims, argument: Dims) -> str:
        """Adds a "transpose", "reshape" or "broadcast" of each row. Returns its result's name."""

    @abstractmethod
    def may_lose_axes(self, name: str) -> bool:
        """Whether the tensor broadcasts the same way without its leading axes of size 1."""

    def keeps_order(self, name: str) -> bool:
        """Whether other operands should follow this tensor's order of axes."""
        return False

    def repeating(self, view: View, axis: int) -> View:
        """The value stored only once along `axis`, if it is known to be constant along it."""
        return view

    def arrange(self, view: View, groups: Sequence[Axis]) -> str:
        """The name of a tensor that holds the view with an axis for each group of factors.

        Together, the groups must hold all of the view's stored factors.
        """
        factors = [f for f in chain(*groups) if f.size != 1]
        if has_batch(factors):
            raise ShapeError(MIXES_ROWS)
        name, dims, places = view.name, view.stored, stored_places(factors)
        if places != sorted(places):
            sizes = {f.place: f.size for f in factors}
            in_memory = sorted(places)
            name = self._reshape(name, dims, dims := tuple(map(sizes.__getitem__, in_memory)))
            name = self._move("transpose", name, dims, tuple(map(in_memory.index, places)))
            dims = tuple(map(sizes.__getitem__, places))
        if len(places) < len(factors):
            slim = tuple(f.size if f.is_stored else 1 for f in factors)
            name = self._reshape(name, dims, slim)
            name = self._move("broadcast", name, slim, dims := tuple(f.size for f in factors))
        return self._reshape(name, dims, tuple(map(size_of, groups)))

    def materialized(self, view: View) -> str:
        """The name of a tensor that holds the value in the view's own shape and order."""
        return self.arrange(view, view.axes)

    def reshaped(self, view: View, dims: Dims) -> View:
        """The view in the shape `dims`. Values are moved only if regrouping cannot do it."""
        if not can_match(prod(view.dims), prod(dims)):
            raise DifferentSizes(prod(view.dims), prod(dims))
        if not (result := view.regrouped(dims) or self._recut(view, dims).regrouped(dims)):
            raise ShapeError(f"the shape {describe(dims)} would mix the rows of the batch")
        return result

    def isolated(self, view: View, axes: Sequence[int], last: bool = False) -> View:
        """The same value, with one stored axis for each of `axes` and each other factor.

        With `last`, those of `axes` come last, in that order.
        """
        axes = [axis % view.ndim for axis in axes]
        parts = {(at, 0): view.axes[at] for at in axes}
        for at in set(range(view.ndim)).difference(axes):
            parts |= {(at, n): (f,) for n, f in enumerate(view.axes[at]) if f.is_stored}
        order = sorted(parts, key=lambda part: _first_place(parts[part]))
        if last:
            order = [part for part in order if part[0] not in axes] + [(at, 0) for at in axes]
        stored = tuple(size_of(parts[part]) for part in order)
        new = {part: Factor(stored[place], (place,)) for place, part in enumerate(order)}
        rebuilt = (
            (new[at, 0],) if at in axes else tuple(new.get((at, n), f) for n, f in enumerate(axis))
            for at, axis in enumerate(view.axes)
        )
        name = self.arrange(view, [parts[part] for part in order])
        return replace(view, name=name, stored=stored, axes=tuple(rebuilt))

    def in_memory_order(self, view: View, axis: int, array: Array) -> tuple[View, Array]:
        """Puts the factors of `axis` in their stored order, and `array`'s first axis likewise.

        Reordering a weight in this way spares the transpose of a flattened image.
        """
        factors = view.axes[axis]
        order = sorted(range(len(factors)), key=lambda n: factors[n].place)
        apart = array.reshape(*(f.size for f in factors), *array.shape[1:])
        axes = list(view.axes)
        axes[axis] = tuple(factors[n] for n in order)
        moved = apart.transpose(*order, *range(len(order), apart.ndim))
        return view.with_axes(axes), moved.reshape(array.shape)

    def in_order_of(self, view: View, axis: int, result: View) -> View:
        """Undoes `in_memory_order` on a result that has the shape of `view`."""
        places = sorted(view.axes[axis], key=lambda f: f.place)
        if list(view.axes[axis]) == places:
            return result
        dims = view.dims
        y = self.reshaped(result, (*dims[:axis], *(f.size for f in places), *dims[axis + 1 :]))
        merged = sum((y.axes[axis + places.index(f)] for f in view.axes[axis]), ())
        return y.with_axes([*y.axes[:axis], merged, *y.axes[axis + len(places) :]])

    def aligned(
        self, views: Sequence[View], apart: Collection[int] = (), last: bool = False
    ) -> tuple[View, list[View]]:
        """Stores the operands of an elementwise op so that they broadcast.

        Returns a nameless view for the op's result, and the operands as they are then stored. The
        axes in `apart` may differ between the operands, and each gets a stored axis, as in
        `isolated`. The result has the first operand's sizes there.
        """
        rank = max(view.ndim for view in views)
        views, apart = [view.widened(rank) for view in views], [axis % rank for axis in apart]
        cuts = [
            [None] if at in apart else _common_cut([view.axes[at] for view in views])
            for at in range(rank)
        ]
        owners = [at for at, cut in enumerate(cuts) for _ in cut]
        views = [self._cut(view, cuts) for view in views]
        batch = {n for view in views for n, axis in enumerate(view.axes) if has_batch(axis)}
        for n in batch:
            views = [
                self.repeating(view, n) if stored_places(view.axes[n]) else view for view in views
            ]
        columns = list(zip(*(view.axes for view in views), strict=True))
        kept = [
            n
            for n, column in enumerate(columns)
            if owners[n] in apart or stored_places(chain(*column))
        ]
        if len(batch) > 1 or not batch.isdisjoint(kept):
            raise ShapeError(MIXES_ROWS)

        lead = max(
            views,
            key=lambda view: (_stored_count(view), self.keeps_order(view.name), view.is_permuted),
        )
        if all(stored_places(lead.axes[n]) or owners[n] in apart for n in kept):
            kept.sort(key=lambda n: _first_place(lead.axes[n]))
        if last:
            kept = [n for n in kept if owners[n] not in apart] + list(map(owners.index, apart))
        operands = []
        for view in views:
            groups = [
                view.axes[n] if owners[n] in apart or stored_places(view.axes[n]) else ()
                for n in kept
            ]
            while groups and not (apart or groups[0]) and self.may_lose_axes(view.name):
                del groups[0]
            stored = View.of(self.arrange(view, groups), tuple(map(size_of, groups)))
            operands.append(replace(stored, dtype=view.dtype))

        sizes = [
            cut if cut is not None else size_of(columns[n][0]) for n, cut in enumerate(chain(*cuts))
        ]
        axes: list[Axis] = [()] * rank
        for n, size in enumerate(sizes):
            place = (kept.index(n),) if n in kept else BATCH if n in batch else REPEATED
            axes[owners[n]] += (Factor(size, place),)
        return View("", tuple(sizes[n] for n in kept), tuple(axes), lead.dtype), operands

    def joined(self, views: Sequence[View], axis: int) -> tuple[View, list[str]]:
        """Stores the operands of a concatenation. Returns a view for its result, and their names.

        Along `axis`, that view still has the size of the first operand.
        """
        result_view, operands = self.aligned(views, [axis])
        at, names = result_view.position(axis), []
        for x in operands:
            dims = (*result_view.stored[:at], x.stored[at], *result_view.stored[at + 1 :])
            names.append(
                x.name if dims == x.stored else self._move("broadcast", x.name, x.stored, dims)
            )
        return result_view, names

    def _cut(self, view: View, cuts: Sequence[Sequence[int | None]]) -> View:
        """Reshapes each axis into the parts in `cuts`. An axis whose cut is None stays whole."""
        dims = (
            size if part is None else 1 if size == 1 else part
            for size, cut in zip(view.dims, cuts, strict=True)
            for part in cut
        )
        return self.reshaped(view, tuple(dims))

    def _recut(self, view: View, dims: Dims) -> View:
        """Stores the value in `dims` without the batch, for a reshape that cuts across factors."""
        factors = view.factors
        batch = next((n for n, f in enumerate(factors) if f.place == BATCH), None)
        if batch is None:
            new, at = dims, 0
        else:
            new, at = _without_batch(dims, size_of(factors[:batch]), factors[batch].size)
        groups = [(f,) for f in factors if f.place != BATCH]
        name = self._reshape(self.arrange(view, groups), tuple(map(size_of, groups)), new)
        axes = list(View.of(name, new).axes)
        axes[at:at] = [] if batch is None else [(factors[batch],)]
        return replace(view, name=name, stored=new, axes=tuple(axes))

    def _reshape(self, name: str, old: Dims, new: Dims) -> str:
        return name if old == new else self._move("reshape", name, old, new)

    def _move(self, op: str, name: str, old: Dims, argument: Dims) -> str:
        if (op, name, argument) not in self._moves:
            self._moves[op, name, argument] = self.add_move(op, name, old, argument)
        return self._moves[op, name, argument]


def _first_place(axis: Axis) -> tuple[float, ...]:
    """A key that sorts axes by memory. Those of size 1 go first, and repeated ones last."""
    places = stored_places(axis) or [f.place for f in axis if f.is_stored]
    return min(places) if places else (inf,) * (size_of(axis) != 1)


def _stored_count(view: View) -> int:
    return sum(bool(stored_places(axis)) for axis in view.axes)


def _common_cut(axes: Sequence[Axis]) -> list[int | None]:
    """The sizes of the factors into which all operands can cut an axis that they share."""
    long = [axis for axis in axes if size_of(axis) != 1]
    for axis in long:
        if not can_match(size_of(axis), size_of(long[0])):
            raise DifferentSizes(size_of(long[0]), size_of(axis))
    is_in_order = [
        len(axis) == len(stored_places(axis)) and stored_places(axis) == sorted(stored_places(axis))
        for axis in long
    ]
    if long and all(is_in_order) and min(map(len, long)) == 1 and not is_named([size_of(long[0])]):
        return [size_of(long[0])]  # as when patches become a sequence
    finest = max(long, key=lambda axis: (has_batch(axis), len(axis)), default=())
    return [f.size for f in finest if f.size != 1] or [1]


def _without_batch(dims: Dims, before: int, batch: int) -> tuple[Dims, int]:
    """`dims` without the batch, and its position. `before` elements come before the batch."""
    for at, size in enumerate(dims):
        outer = exact_quotient(before, prod(dims[:at]))
        if outer and typical(size) > 1 and (inner := exact_quotient(size, outer * batch)):
            first, second = ([n] if n != 1 else [] for n in (outer, inner))
            return (*dims[:at], *first, *second, *dims[at + 1 :]), at + len(first)
    raise ShapeError(f"the shape {describe(dims)} would mix the rows of the batch")
