"""The cache of machine code on disk: one file for each kernel, named by a hash of what it does.

Files are written by renaming, so processes share the folder with no lock. Nothing here is ever an
error: an entry that is missing, damaged or not to be trusted is compiled again.
"""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import llvmlite
from platformdirs import user_cache_path

from graphnet.files import atomic_write
from graphnet.system import is_private

# Keys spread evenly over 256 subfolders. Each has its own bound, so a write looks at only one.
SUBFOLDER_BYTES = 2**20
_CHECKSUM_BYTES = 32


def _generator_hash() -> bytes | None:
    """A hash of the code generator's source, or None if there is no source to read.

    Unlike a version number, it also changes when the source is edited.
    """
    package = Path(__file__).parents[1]
    folders = (package / name for name in ("codegen", "schedule", "ir"))
    sources = sorted(path for folder in folders for path in folder.rglob("*.py"))
    text = b"".join(path.read_bytes() for path in sources)
    return sha256(llvmlite.__version__.encode() + text).digest() if sources else None


_GENERATOR = _generator_hash()  # Computed on import, so that it describes the code that is running.


def key_of(description: object) -> str:
    """The cache key of a value whose `repr` says all that the code depends on."""
    return sha256((_GENERATOR or b"") + repr(description).encode()).hexdigest()


def folder() -> Path | None:
    """The cache's folder, or None if the cache is turned off."""
    chosen = os.environ.get("GRAPHNET_CACHE")
    if chosen == "" or _GENERATOR is None:
        return None
    return Path(chosen or user_cache_path("graphnet", appauthor=False)) / "machine-code"


def read(key: str) -> bytes | None:
    with suppress(OSError):
        if (root := folder()) and is_private(root):
            path = root / key[:2] / key
            entry = path.read_bytes()
            checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            if checksum == _checksum(key, code):
                with suppress(OSError):
                    path.touch()  # so that it is the last to be evicted
                return code
    return None


def write(key: str, code: bytes) -> None:
    with suppress(OSError):
        if (root := folder()) is None:
            return
        root.mkdir(0o700, parents=True, exist_ok=True)
        if is_private(root):
            subfolder = root / key[:2]
            subfolder.mkdir(0o755, exist_ok=True)
            with atomic_write(subfolder / key, durable=False) as file:
                file.write(_checksum(key, code) + code)
            _evict(subfolder)


def _checksum(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()


def _evict(subfolder: Path) -> None:
    """Removes the entries that were used longest ago, until the rest fit."""
    entries = [(path.stat(), path) for path in subfolder.iterdir()]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > SUBFOLDER_BYTES:
            path.unlink(missing_ok=True)
