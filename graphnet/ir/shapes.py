"""Translates NumPy's axes and indices, in which axis 0 is the rows, into those of one row."""

from collections.abc import Sequence
from math import prod
from operator import index as as_integer
from typing import Any, NoReturn

from graphnet.errors import ShapeError
from graphnet.ir.layout import Dims
from graphnet.ir.sizes import Size, can_reach, is_named, typical

Axes = int | Sequence[int] | None


class _Rows(int):
    """Stands in a shape for the number of rows, which is known only at run time."""

    def __repr__(self) -> str:
        return "rows"

    def __reduce__(self) -> str:
        return "ROWS"

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("the number of rows is known only at run time; use x.count(0)")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __float__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


ROWS: int = _Rows(-(2**62))


def describe(shape: Sequence[int]) -> str:
    """A shape as error messages show it."""
    return str(list(shape))


def split_rows(shape: Sequence[int]) -> tuple[bool, Dims]:
    """Returns whether `shape` starts with the rows, and the dims of one row."""
    batched = len(shape) > 0 and shape[0] is ROWS
    if any(size is ROWS for size in shape[batched:]):
        raise ShapeError(f"the rows must come first in {describe(shape)}")
    return batched, tuple(map(_as_size, shape[batched:]))


def _as_size(size: int) -> int:
    return size if isinstance(size, Size) else as_integer(size)


def split_axes(shape: Dims, axis: Axes) -> tuple[bool, Dims]:
    """Returns whether `axis` includes the rows, and its other axes as numbered within a row."""
    rank = len(shape)
    batched, _ = split_rows(shape)
    given = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    if not all(-rank <= axis < rank for axis in given):
        raise ShapeError(f"shape {describe(shape)} has no axis {axis}")
    axes = [axis % rank - batched for axis in given]
    if len(set(axes)) < len(axes):
        raise ShapeError(f"an axis is repeated in {list(given)}")
    return -1 in axes, tuple(axis for axis in axes if axis >= 0)


def resolve_dims(shape: Dims, wanted: Dims) -> Dims:
    """The dims of a row after reshaping `shape` to `wanted`, in which one size may be -1."""
    batched, dims = split_rows(shape)
    if batched and wanted[:1] == (-1,) and prod(wanted[1:]) == prod(dims):
        return wanted[1:]
    keeps_rows, new = split_rows(wanted)
    if keeps_rows != batched:
        raise ShapeError(f"reshaping {describe(shape)} to {describe(wanted)} would mix rows")
    known = -prod(new)
    if new.count(-1) == 1 and can_reach(known, 1) and typical(prod(dims) % known) == 0:
        return tuple(prod(dims) // known if size == -1 else size for size in new)
    return new


def parse_index(shape: Dims, index: Any) -> tuple[Dims, Dims, Dims, Dims]:
    """Reads a NumPy index as a slice of each row.

    Returns the slice's starts, steps and sizes, and its dims after axes are dropped and added.
    """
    parts = list(index) if isinstance(index, tuple) else [index]
    unnamed = len(shape) - sum(part is not None and part is not ... for part in parts)
    if unnamed < 0:
        raise ShapeError(f"too many indices for shape {describe(shape)}")
    gap = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    parts[gap : gap + 1] = [slice(None)] * unnamed
    batched, dims = split_rows(shape)
    if batched and parts.pop(0) != slice(None):
        raise ShapeError("the rows cannot be indexed; start with `:` or `...`")

    picks: list[tuple[int, int, int]] = []
    result: list[int] = []
    for part in parts:
        if part is None:
            result.append(1)
            continue
        size = dims[len(picks)]
        if isinstance(part, slice):
            picks.append(_sliced(size, part))
            result.append(picks[-1][2])
        else:
            start = _from_start(size, part)
            picks.append((start, 1, int(is_named([size, start]) or 0 <= start < size)))
        if not can_reach(picks[-1][2], 1):
            raise ShapeError(f"{part} selects nothing from an axis of {size}")
    starts, steps, sizes = (tuple(pick[field] for pick in picks) for field in range(3))
    return starts, steps, sizes, tuple(result)


def _from_start(size: int, index: int) -> int:
    return _as_size(index) if can_reach(_as_size(index), 0) else index + size


def _sliced(size: int, part: slice) -> tuple[int, int, int]:
    """The start, step and size of a slice along one axis.

    With a named size the bounds are not clipped, so the data must be long enough for them.
    """
    if not is_named([size, part.start, part.stop]):
        pick = range(size)[part]
        return pick.start, pick.step, len(pick)
    step = 1 if part.step is None else as_integer(part.step)
    start, stop = (0, size) if step > 0 else (size - 1, -1)
    start = start if part.start is None else _from_start(size, part.start)
    stop = stop if part.stop is None else _from_start(size, part.stop)
    span = stop - start if step > 0 else start - stop
    return start, step, (span - 1) // abs(step) + 1
