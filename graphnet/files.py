"""Writes a file whole or not at all. Every output of graphnet goes through here."""

import errno
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias
from uuid import uuid4

PathName: TypeAlias = str | os.PathLike[str]

# In each picture and report, so that a command knows which files it may make again.
SIGNATURE = "Made by graphnet"

# The suffixes of a native library, and the system that each is for.
LIBRARY_SYSTEMS = {
    ".o": None,
    ".so": "linux",
    ".dylib": "macos",
    ".dll": "windows",
    ".wasm": "wasm",
}

_SIGNED_BYTES = 256  # at either end of a file
_PROCESS_START = time.time()


@contextmanager
def atomic_write(path: PathName, durable: bool = True) -> Iterator[BinaryIO]:
    """Yields a binary file, which takes the place of `path` if the block ends without an error.

    Whatever happens, `path` holds either the old file or the whole new one. A symbolic link is
    written through, and an old file's permissions stay. A file that is not `durable` is written
    sooner, but a power cut may damage it. Raises `OSError`.
    """
    target = _resolved(path)
    prefix = f".graphnet-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}"
    _remove_stale_temporaries(target.parent, prefix)
    temporary = target.with_name(f"{prefix}-{uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def require_writable(path: PathName) -> None:
    """Raises now the `OSError` that `atomic_write` would raise after the work is done."""
    tempfile.TemporaryFile(dir=_resolved(path).parent).close()


def is_signed(path: Path) -> bool:
    """Whether the file begins or ends with graphnet's `SIGNATURE`."""
    with path.open("rb") as file:
        start = file.read(_SIGNED_BYTES)
        file.seek(-len(start), os.SEEK_END)
        return SIGNATURE.encode() in start + file.read()


def _resolved(path: PathName) -> Path:
    """The real path. A device or a read-only file is refused, since a rename would replace it."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    return target


def _remove_stale_temporaries(folder: Path, prefix: str) -> None:
    """Removes the temporary files that a killed process has left behind."""
    for temporary in folder.glob(f"{prefix}-*.tmp"):
        with suppress(OSError):
            if temporary.stat().st_mtime < _PROCESS_START:
                temporary.unlink()
