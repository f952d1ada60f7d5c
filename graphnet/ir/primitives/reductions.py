"""Sums and maxima over axes of a row, over the rows, or both."""

from math import inf, prod
from typing import Any

from graphnet.errors import ShapeError
from graphnet.ir.layout import Dims, Layout
from graphnet.ir.primitive import Array, Kind, define
from graphnet.ir.tensor import Tensor, apply, elementwise

# A running float32 sum of n similar terms can be off by n / 4 units in the last place, since each
# addition rounds the same way. So every backend makes longer sums in blocks, or in float64.
LONGEST_CHAIN = 4096


def summing_type(x: Array, terms: int) -> Any:
    """The type in which the interpreter adds up `terms` elements of `x`."""
    return "float64" if x.dtype == "float32" and terms > LONGEST_CHAIN else x.dtype


def _shape(dims: Dims, axes: Dims, over_rows: bool) -> Dims:
    return tuple(size for axis, size in enumerate(dims) if axis not in axes)


def _kept(dims: Dims, axes: Dims) -> Dims:
    """The dims of a reduction's result, with its reduced axes kept at size 1."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(dims))


def _layout(dims: Dims, axes: Dims, over_rows: bool) -> Layout:
    strides = Layout.dense(_kept(dims, axes)).strides
    return Layout(dims, tuple(0 if axis in axes else step for axis, step in enumerate(strides)))


def _sum(xp: Any, x: Array, axes: Dims, over_rows: bool) -> Array:
    terms = prod(x.shape[axis + 1] for axis in axes) * (len(x) if over_rows else 1)
    within = x.sum(tuple(axis + 1 for axis in axes), summing_type(x, terms))
    return within.sum(0, keepdims=True) if over_rows else within


def _max(xp: Any, x: Array, axes: Dims, over_rows: bool) -> Array:
    within = x.max(tuple(axis + 1 for axis in axes))
    if over_rows and len(x) == 0:
        return xp.full((1, *within.shape[1:]), -inf)
    return within.max(0, keepdims=True) if over_rows else within


def _broadcast_back(reduced: Tensor, x: Tensor, axes: Dims, over_rows: bool) -> Tensor:
    """Broadcasts the result of a reduction back over `x`."""
    spread = reduced.with_dims(_kept(x.dims, axes)).expanded(x.dims)
    if over_rows and spread.batched:
        raise ShapeError("it mixes rows, so a row has no gradient of its own")
    return apply("repeat", spread, batched=True) if over_rows else spread


def _max_derivative(g: Tensor, y: Tensor, x: Tensor, **reduction: Any) -> list[Tensor]:
    """Within a row, the first of equal maxima gets the gradient. Tied rows share it equally."""
    axes = reduction["axes"]
    is_max = elementwise("equal", x, _broadcast_back(y, x, **reduction))
    window = tuple(size if axis in axes else 1 for axis, size in enumerate(x.dims))
    earliness = -apply("iota", dims=window)
    first = apply("max", elementwise("where", is_max, earliness, -inf), axes=axes, over_rows=False)
    chosen = elementwise("equal", earliness, _broadcast_back(first, x, axes, over_rows=False))
    if reduction["over_rows"]:
        g = g / apply("sum", chosen.astype(g.dtype), **reduction)
    return [elementwise("where", chosen, _broadcast_back(g, x, **reduction), 0)]


define(
    "sum",
    Kind.REDUCE,
    shape=_shape,
    compute=_sum,
    derivative=lambda g, y, x, **reduction: [_broadcast_back(g, x, **reduction)],
    layout=_layout,
)
define("max", Kind.REDUCE, shape=_shape, compute=_max, derivative=_max_derivative, layout=_layout)
