"""Primitives that return to Python: a plugin's array function, and MPI's all-reduce."""

from collections.abc import Callable
from math import prod
from typing import Any

from graphnet.errors import PluginError, blamed_on
from graphnet.ir.layout import Dims
from graphnet.ir.primitive import Array, Kind, define


def _call(xp: Any, *arrays: Array, function: Callable[..., Array], name: str, dims: Dims) -> Array:
    with blamed_on(name):
        result = xp.asarray(function(xp, *arrays))
    rows = next((len(array) for array in arrays if len(array) != 1), 1)
    if result.shape != (rows, *dims) or result.dtype.kind not in "biuf":
        raise PluginError(
            f"{name} returned {result.dtype} of shape {list(result.shape)}, "
            f"not real numbers of shape {[rows, *dims]}"
        )
    return result


def _no_derivative(*_: object, name: str, **__: object) -> Any:
    raise PluginError(f"{name} has no derivative, so nothing before it can be trained")


define(
    "host_call",
    Kind.HOST,
    dtype=lambda *_: "float",
    shape=lambda *_, dims, **__: dims,
    compute=_call,
    derivative=_no_derivative,
)
# Concatenates its operands, which have no rows, and combines the result over all ranks by "sum" or
# "max". It is added after differentiation, and only a backend knows the ranks.
define("all_reduce", Kind.HOST, shape=lambda *dims, combine: (sum(map(prod, dims)),))
