"""Tensors that have no operands."""

from math import prod
from typing import Any

from graphnet.ir import random
from graphnet.ir.layout import Dims
from graphnet.ir.primitive import Array, Kind, define
from graphnet.ir.runtime_params import RuntimeParams


def _stated_dims(dims: Dims = (), **_: object) -> Dims:
    return dims


def _uniform(xp: Any, frame: RuntimeParams, dims: Dims, stream: int, batched: bool) -> Array:
    def words(start: int, count: int = 1) -> Array:
        return xp.arange(start, start + count).astype(xp.uint32)

    key = random.step_key(words(stream), words(frame.seed), words(frame.step))
    rows = words(frame.row_offset, frame.rows) if batched else words(0)
    bits = random.absorb(random.absorb(key, rows)[:, None], words(0, prod(dims)))
    return random.fraction(bits).reshape(len(rows), *dims) * 2.0**-random.FRACTION_BITS


# Data that arrives with each step.
define("input", Kind.BUFFER, shape=_stated_dims)
# What lasts between steps: weights, running statistics, masks and optimizer moments.
define("array", Kind.BUFFER, shape=_stated_dims)
# Fixed `values`, as the bytes of float64 numbers.
define("literal", Kind.BUFFER, shape=_stated_dims)
define(
    "constant",
    Kind.GENERATED,
    shape=_stated_dims,
    compute=lambda xp, frame, value, dims: xp.broadcast_to(xp.asarray(value), (1, *dims)),
)
# The smallest normal number. It becomes a constant once the float type is known.
define("tiny", Kind.GENERATED, shape=_stated_dims)
define(
    "runtime",
    Kind.GENERATED,
    shape=_stated_dims,
    compute=lambda xp, frame, name: xp.asarray([getattr(frame, name)]),
)
# Each element's position within its row, in row-major order.
define(
    "iota",
    Kind.GENERATED,
    shape=_stated_dims,
    compute=lambda xp, frame, dims: xp.arange(prod(dims)).reshape(1, *dims),
)
define("uniform", Kind.GENERATED, shape=_stated_dims, compute=_uniform)
