"""Large arrays live in temporary files, and are gone through a chunk of rows at a time."""

import errno
import os
import tempfile
from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphnet.backends import is_on_gpu
from graphnet.data.arrays import Array, Place, require
from graphnet.errors import DataError
from graphnet.ir import Dims

LARGEST_IN_MEMORY = 2**28  # bytes
CHUNK_VALUES = 2**19


def allocate(shape: Dims, dtype: DTypeLike) -> Array:
    """Zeros. Of a large array, the system keeps in memory only as much as it can spare."""
    size = prod(shape) * np.dtype(dtype).itemsize
    if size <= LARGEST_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        _reserve(file.fileno(), size)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def chunks(shape: Dims) -> Iterator[slice]:
    rows, step = shape[0], max(1, CHUNK_VALUES // max(1, prod(shape[1:])))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def taken(array: Array, rows: NDArray[np.integer] | slice) -> Array:
    """`array[rows]`, however large that is."""
    if isinstance(rows, slice) or array.nbytes <= LARGEST_IN_MEMORY or is_on_gpu(array):
        return array[rows]
    result = allocate((len(rows), *array.shape[1:]), array.dtype)
    for chunk in chunks(result.shape):
        result[chunk] = array[rows[chunk]]
    return result


def require_finite(array: Array, place: Place, rule: str) -> None:
    for rows in chunks(array.shape) if array.dtype.kind == "f" else ():
        if not (good := np.isfinite(array[rows])).all():
            require(good, array[rows], _from_row(rows.start, place), rule)


def _from_row(start: int, place: Place) -> Place:
    return lambda index: place((start + index[0], *index[1:]))


def _reserve(descriptor: int, size: int) -> None:
    """A mapped file that outgrows its disk would end the process without a word."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise DataError(
                f"the data needs {size / 1e9:.1f} GB more in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a folder on a larger disk."
            ) from error
