"""The element types of tensors, and the rule by which arithmetic promotes them."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from graphnet.errors import ShapeError, suggest

# "float" is the model's float type, which is chosen after tracing.
DType: TypeAlias = Literal[
    "float", "float32", "float64", "bfloat16", "int8", "uint8", "int32", "int64", "bool"
]

FLOATS: tuple[DType, ...] = ("bfloat16", "float32", "float", "float64")  # the narrowest first
INTEGERS: tuple[DType, ...] = ("int8", "uint8", "int32", "int64")


def as_dtype(given: object) -> DType:
    """Accepts a name, a NumPy type, or `float`, which stands for the model's float type."""
    name = "float" if given is float else given
    if isinstance(name, type | np.dtype):
        name = np.dtype(name).name
    for dtype in get_args(DType):
        if name == dtype:
            return dtype  # type: ignore[no-any-return]
    raise ShapeError(f"no tensor has the type {given!r}. {suggest(str(name), get_args(DType))}")


def arithmetic_type(dtypes: Iterable[DType]) -> DType:
    """The type in which operands of these types are combined, which is the widest of them.

    Booleans alone are promoted to the model's float type, so that they count as 0 and 1.
    """
    given = set(dtypes)
    if floats := [dtype for dtype in FLOATS if dtype in given]:
        return "float" if floats[-1] == "bfloat16" else floats[-1]
    if given & set(INTEGERS):
        return "int64" if "int64" in given else "int32"
    return "float"


def numpy_dtype(dtype: DType, real: np.dtype[Any]) -> np.dtype[Any]:
    """The type of the elements in memory, in a model whose float type is `real`.

    NumPy has no bfloat16, so that is held as its 16 bits.
    """
    return real if dtype == "float" else np.dtype("uint16" if dtype == "bfloat16" else dtype)


def bfloat16_bits(xp: Any, values: Any) -> Any:
    """Rounds to the nearest bfloat16, with ties to even, and returns its bits as uint16."""
    bits = xp.ascontiguousarray(values, xp.float32).view(xp.uint32)
    rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return xp.where(values != values, 0x7FC0, rounded).astype(xp.uint16)


def bfloat16_values(xp: Any, bits: Any) -> Any:
    """The float32 values of bfloat16 bits."""
    return (bits.astype(xp.uint32) << 16).view(xp.float32)
