"""Keeps large arrays in temporary files, and goes through them a chunk of rows at a time."""

import errno
import mmap
import os
import tempfile
from collections.abc import Iterator
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphnet.data.arrays import Array, Place, require
from graphnet.errors import DataError
from graphnet.ir import Dims
from graphnet.system import release_pages

LARGEST_IN_MEMORY = 2**28  # bytes
CHUNK_VALUES = 2**19
_CHUNKS_HELD = 8

_mappings: WeakSet[mmap.mmap] = WeakSet()


def allocate(shape: Dims, dtype: DTypeLike) -> Array:
    """An array of zeros. A large one is mapped from a file, so it need not fit in memory."""
    size = prod(shape) * np.dtype(dtype).itemsize
    if size <= LARGEST_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        _reserve(file.fileno(), size)
        return mapped(np.memmap(file, dtype, "r+", shape=shape))


def mapped(array: np.memmap[Any, Any]) -> Array:
    """A mapped array as a plain one, whose pages `chunks` releases. Never pass copy-on-write."""
    if array.nbytes > LARGEST_IN_MEMORY and isinstance(array.base, mmap.mmap):
        _mappings.add(array.base)
    return np.asarray(array)


def chunks(shape: Dims) -> Iterator[slice]:
    """Slices that cover the rows. Mapped pages are released on the way, to save memory."""
    rows, step = shape[0], max(1, CHUNK_VALUES // max(1, prod(shape[1:])))
    for number, start in enumerate(range(0, rows, step), 1):
        yield slice(start, min(start + step, rows))
        for mapping in list(_mappings) if number % _CHUNKS_HELD == 0 else ():
            release_pages(mapping)


def taken(array: Array, rows: NDArray[np.integer] | slice) -> Array:
    """`array[rows]`, in a temporary file if it is large."""
    is_large = isinstance(array, np.ndarray) and array.nbytes > LARGEST_IN_MEMORY
    if isinstance(rows, slice) or not is_large:
        return array[rows]
    result = allocate((len(rows), *array.shape[1:]), array.dtype)
    for chunk in chunks((len(rows), array.size // max(len(rows), 1))):  # by the span that is read
        result[chunk] = array[rows[chunk]]
    return result


def require_finite(array: Array, place: Place, rule: str) -> None:
    for rows in chunks(array.shape) if array.dtype.kind == "f" else ():
        if not (good := np.isfinite(array[rows])).all():
            require(good, array[rows], _from_row(rows.start, place), rule)


def _from_row(start: int, place: Place) -> Place:
    return lambda index: place((start + index[0], *index[1:]))


def _reserve(descriptor: int, size: int) -> None:
    """Claims the disk space now: a mapped file that outgrows its disk would kill the process."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise DataError(
                f"the data needs {size / 1e9:.1f} GB more in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a folder on a larger disk."
            ) from error
