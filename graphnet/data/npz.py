"""Reads arrays from .npy and .npz files. Nothing is ever unpickled."""

import shutil
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, Literal

import numpy as np

from graphnet.data import storage
from graphnet.data.arrays import Array
from graphnet.data.idx import Part
from graphnet.errors import DataError


def read_npy(path: Path) -> Array:
    """Maps the file into memory, so that only the rows in use take any."""
    path.stat()
    try:
        return storage.mapped(np.lib.format.open_memmap(path, mode="r"))
    except Exception as error:  # NumPy's header parser raises several kinds
        raise DataError(
            f"{path} cannot be read ({error}). It must be intact, be written by np.save, and "
            "hold numbers or text rather than Python objects."
        ) from error


def read_npz(path: Path, names: Collection[str], part: Part, usual: str = "") -> dict[str, Array]:
    """Reads the named arrays. A single one may have its `usual` name, as in x, X or x_train."""
    stored = _stored_names(path)
    aliases = [usual, usual.upper()] if usual and len(names) == 1 else []
    arrays = {}
    for name in names:
        keys = [f"{key}{end}" for key in (name, *aliases) for end in (f"_{part}", "")]
        key = next((key for key in keys if key in stored), None)
        if key is None:
            wanted = " or ".join(map(repr, dict.fromkeys([name, *aliases[:1]])))
            raise DataError(f"{path} has no array {wanted}. It holds {stored}.")
        arrays[name] = _read(path, key)
    return arrays


def _stored_names(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise DataError(f"{path} is damaged, or was not written by np.savez: {error}.") from error


def _mapped_copy(source: IO[bytes]) -> Array:
    """Unpacks an array into a nameless temporary file: Windows cannot delete a mapped one."""
    format = np.lib.format
    is_first_version = format.read_magic(source) == (1, 0)
    read_header = format.read_array_header_1_0 if is_first_version else format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(source)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    with tempfile.TemporaryFile() as file:
        shutil.copyfileobj(source, file)
        file.flush()
        order: Literal["C", "F"] = "F" if is_fortran else "C"
        return storage.mapped(np.memmap(file, dtype, "r", shape=shape, order=order))


def _read(path: Path, key: str) -> Array:
    try:
        with np.load(path, allow_pickle=False) as archive:
            member = archive.zip.NameToInfo.get(f"{key}.npy")
            if not member or member.file_size <= storage.LARGEST_IN_MEMORY:
                return np.asarray(archive[key])
            with archive.zip.open(member) as file:
                return _mapped_copy(file)
    except Exception as error:  # zipfile, zlib and NumPy's header parser each raise their own
        raise DataError(
            f"{path}: the array {key!r} cannot be read ({error}). "
            "It must be intact, and hold numbers or text rather than Python objects."
        ) from error
