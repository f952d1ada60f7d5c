"""Tensors that have no operands."""

from math import prod
from typing import Any

from graphnet.ir import random
from graphnet.ir.layout import Dims
from graphnet.ir.primitive import Array, Kind, define
from graphnet.ir.runtime_params import RuntimeParams


def _stated_dims(dims: Dims = (), **_: object) -> Dims:
    return dims


def _uniform(xp: Any, params: RuntimeParams, dims: Dims, stream: int, batched: bool) -> Array:
    rows = xp.arange(params.rows) if batched else xp.asarray([-params.row_offset])
    draws = _uniform_at(xp, params, rows[:, None], xp.arange(prod(dims)), stream)
    return draws.reshape(len(rows), *dims)


def _uniform_at(xp: Any, params: RuntimeParams, row: Array, position: Array, stream: int) -> Array:
    def words(numbers: Array) -> Array:
        return xp.atleast_1d(xp.asarray(numbers)).astype(xp.uint32)

    key = random.step_key(words(stream), words(params.seed), words(params.step))
    bits = random.absorb(random.absorb(key, words(row + params.row_offset)), words(position))
    return random.fraction(bits) * 2.0**-random.FRACTION_BITS


# Data that arrives with each step.
define("input", Kind.BUFFER, shape=_stated_dims)
# State that lasts between steps: weights, running statistics, masks and optimizer moments.
define("array", Kind.BUFFER, shape=_stated_dims)
# A constant array. The attribute `values` has its bytes, with floats of any type as float64.
define("literal", Kind.BUFFER, shape=_stated_dims)
define(
    "constant",
    Kind.GENERATED,
    shape=_stated_dims,
    compute=lambda xp, params, value, dims, **_: xp.broadcast_to(xp.asarray(value), (1, *dims)),
)
# The smallest normal float. It becomes a constant once the model's float type is known.
define("tiny", Kind.GENERATED, shape=_stated_dims)
# The field `name` of the step's `RuntimeParams`.
define(
    "runtime",
    Kind.GENERATED,
    shape=_stated_dims,
    compute=lambda xp, params, name, **_: xp.asarray([getattr(params, name)]),
)
# Each element's position within its row, in row-major order.
define(
    "iota",
    Kind.GENERATED,
    shape=_stated_dims,
    compute=lambda xp, params, dims, **_: xp.arange(prod(dims)).reshape(1, *dims),
)
# Each element's position in the whole batch: like `iota`, but the count goes on from row to row.
define(
    "numbering",
    Kind.GENERATED,
    shape=_stated_dims,
    dtype=lambda: "int32",
    compute=lambda xp, params, dims, lead: xp.arange(params.rows * prod(dims)).reshape(-1, *dims),
)
# Random numbers in [0, 1). They depend on the seed, the step, `stream`, the row and the position.
define("uniform", Kind.GENERATED, shape=_stated_dims, compute=_uniform)
# The number that `uniform` draws at the given row and position. Although it is no leaf, its
# `compute` gets the run-time parameters.
define(
    "uniform_at",
    Kind.ELEMENTWISE,
    shape=lambda dims, _, stream: dims,
    dtype=lambda *_: "float",
    compute=_uniform_at,
)
# Each row's value of a `Size`. It is replaced when the program is bound to sizes.
define("size", Kind.GENERATED, shape=_stated_dims)
