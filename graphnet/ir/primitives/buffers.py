"""Primitives that write into a part of a buffer. Only `schedule.buffers` makes them."""

from graphnet.ir.layout import Dims, Layout
from graphnet.ir.primitive import Kind, define
from graphnet.ir.primitives.views import slice_layout


def _place_layout(old: Dims, starts: Dims, steps: Dims, dims: Dims, **_: object) -> Layout:
    """A value with one axis fewer than the buffer goes to the current iteration's entry."""
    return slice_layout(Layout.dense(dims[len(dims) - len(old) :]), starts, steps, old)


# A buffer for `place` to fill. The attribute `number` keeps two equal buffers from being merged,
# and `gaps` says that a part is never written, and so must stay zero.
define("empty", Kind.BUFFER, shape=lambda dims, **_: dims)
# Writes its first operand into its second, which is an `empty`.
define("place", Kind.SPREAD, shape=lambda old, buffer, dims, **_: dims, layout=_place_layout)
# Has the value of its first operand, but may be read only after the others have been written.
define(
    "after",
    Kind.VIEW,
    shape=lambda dims, *_, loop: dims,
    compute=lambda xp, x, loop: x,
    layout=lambda source, loop: source,
)
