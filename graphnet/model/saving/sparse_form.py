"""How a model file holds a masked array: the values that are left, and their places."""

import zlib
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import DataError
from graphnet.ir import Dims


def pack_mask(mask: NDArray[np.bool_]) -> NDArray[np.uint8]:
    return np.frombuffer(zlib.compress(np.packbits(mask).tobytes()), np.uint8)


def unpack_mask(name: str, packed: NDArray[Any], dims: Dims) -> NDArray[np.bool_]:
    size = ceil(prod(dims) / 8)
    try:
        bits = zlib.decompressobj().decompress(packed.tobytes(), size + 1)
    except zlib.error:
        bits = b""
    if len(bits) != size:
        raise DataError(f"the mask of {name!r} does not fit its shape {list(dims)}")
    return (
        np.unpackbits(np.frombuffer(bits, np.uint8), count=prod(dims)).reshape(dims).view(np.bool_)
    )


def is_sparse(values: NDArray[Any], mask: NDArray[np.bool_]) -> bool:
    """Whether `values[mask]` loses nothing."""
    return values.shape == mask.shape and not values[~mask].any()


def spread(name: str, kept: NDArray[Any], mask: NDArray[np.bool_] | None) -> NDArray[Any]:
    if mask is None or kept.shape != (mask.sum(),):
        raise DataError(f"{name!r} has no mask that fits its {kept.size} values")
    values = np.zeros(mask.shape, kept.dtype)
    values[mask] = kept
    return values
