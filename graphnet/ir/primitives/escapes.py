"""The two ways around what primitives can say: a stated derivative and a call to Python."""

from collections.abc import Callable
from typing import Any

from graphnet.errors import PluginError, blamed_on
from graphnet.ir.layout import Dims
from graphnet.ir.primitive import Array, Kind, define

# The value of the first operand; the cotangent goes through `rule` to the other operands.
# Simplification removes it, so no backend sees one.
define(
    "with_derivative",
    Kind.ELEMENTWISE,
    shape=lambda dims, *_, rule: dims,
    derivative=lambda g, y, value, *inputs, rule: [None, *rule(g)],
)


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
