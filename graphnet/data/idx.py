"""Reads a folder of IDX files, the layout of MNIST and its relatives."""

import gzip
import re
import zlib
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np

from graphnet.data.arrays import Array
from graphnet.errors import DataError
from graphnet.runtime.memory_limit import room_for

Part = Literal["train", "test"]

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_PART_NAMES = {"train": "train", "test": "(t10k|test)"}
IDX_NAME = r"[-_.]idx\d[-_.][a-z]+(\.gz)?"


def read_idx(folder: Path, part: Part, role: Literal["images", "labels"]) -> Array:
    path = _find(folder, part, role)
    with path.open("rb") as file:
        is_zipped = file.peek().startswith(b"\x1f\x8b")  # Browsers unzip, and keep the name.
        try:
            return _read(gzip.GzipFile(fileobj=file) if is_zipped else file, path)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{path} is damaged: {error}. Download it again.") from error


def _read(stream: BufferedIOBase, path: Path) -> Array:
    """Reads one array, and never unzips more than its header announces."""
    start = stream.read(4)
    if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in _DTYPES or not start[3]:
        raise DataError(f"{path} is not an IDX file: it starts with {start!r}.")
    dtype = np.dtype(_DTYPES[start[2]])
    shape = [int.from_bytes(stream.read(4), "big") for _ in range(start[3])]
    size, fault = prod(shape) * dtype.itemsize, f"its header gives the shape {shape[:8]}"
    if 0 in shape or len(shape) > 32:
        raise DataError(f"{path} is damaged: {fault}. Download it again.")
    with room_for(size, f"{path} ({fault}, so it may be damaged)", DataError):
        content = stream.read(size + 1)
        if len(content) != size:
            found = "more" if len(content) > size else f"{len(content):,}"
            raise DataError(
                f"{path} is damaged: {fault}, which takes {size:,} bytes, and it has {found}. "
                "Download it again."
            )
        values = np.frombuffer(content, dtype).reshape(shape)
        return values.astype(dtype.newbyteorder("="), copy=False)


def _find(folder: Path, part: Part, role: str) -> Path:
    """Finds the file, also beside its own archive or in a folder of its own name."""
    pattern = re.compile(rf"(?!\.)(.*?){_PART_NAMES[part]}[-_.]{role}{IDX_NAME}", re.IGNORECASE)
    paths = [*sorted(folder.glob("*")), *sorted(folder.glob("*idx*/*"))]
    found: dict[str, Path] = {}  # by prefix, such as "emnist-digits-"
    for path in paths:
        if (match := pattern.fullmatch(path.name)) and path.is_file():
            found.setdefault(match[1], path)
    if not found:
        name = f"{'train' if part == 'train' else 't10k'}-{role}-idx{3 if role == 'images' else 1}"
        raise DataError(
            f"{folder} has no images, and no IDX file of {part} {role} such as {name}-ubyte.gz."
        )
    if len(found) > 1:
        names = ", ".join(path.name for path in found.values())
        raise DataError(f"{folder} holds several data sets ({names}). Give each its own folder.")
    return next(iter(found.values()))
