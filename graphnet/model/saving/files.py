"""Model files: safetensors with a checksum, written atomically."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphnet import files
from graphnet.errors import ModelFileError
from graphnet.files import PathName
from graphnet.spec.loading import starts_as_model_file
from graphnet.state.parameters import Values

FORMAT = 2

_OTHER_KINDS = {".json": "A spec goes to gn.compile.", ".onnx": "ONNX goes to gn.from_onnx."}


class Contents(NamedTuple):
    """All that a model file holds."""

    arrays: Values
    metadata: dict[str, str]


def write(path: PathName, contents: Contents) -> None:
    """Writes atomically: whatever happens, `path` holds the old file or the whole new one."""
    metadata = {"graphnet_format": str(FORMAT), **contents.metadata}
    header, arrays = _layout(contents, _checksum(Contents(contents.arrays, metadata)))
    with _writing(path), files.atomic_write(path) as file:
        file.write(header)
        for array in arrays:
            file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)


def size(contents: Contents) -> int:
    """The bytes that `write` would write."""
    header, arrays = _layout(contents, "0" * 2 * hashlib.sha256().digest_size)
    return len(header) + sum(array.nbytes for array in arrays)


def require_writable(path: PathName) -> None:
    with _writing(path):
        files.require_writable(path)


def read(path: PathName) -> Contents:
    """Reads a model file, and checks its format and checksum."""
    from safetensors import SafetensorError, safe_open

    if not Path(path).is_file():
        raise ModelFileError(f"cannot read {path}: there is no such file.")
    if not is_model_file(path) and (advice := _OTHER_KINDS.get(Path(path).suffix.lower())):
        raise ModelFileError(f"{path} is no model file. {advice}")
    try:
        with safe_open(path, framework="np") as file:
            metadata = dict(file.metadata() or {})
            _check_format(path, metadata.get("graphnet_format"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror or error}.") from error
    except (SafetensorError, TypeError, AttributeError) as error:  # Also a dtype NumPy lacks.
        raise ModelFileError(
            f"{path} is no model file, or has been cut short or altered ({error})."
        ) from error
    checksum = metadata.pop("sha256", None)
    if checksum != _checksum(Contents(arrays, metadata)):
        raise ModelFileError(f"{path} has been altered or damaged: its checksum does not match.")
    return Contents(arrays, metadata)


def is_model_file(path: PathName) -> bool:
    """Whether `path` is a model file, even a damaged one, and not a spec."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(9)
    except OSError:
        start = b""
    return Path(path).suffix == ".safetensors" or starts_as_model_file(start)


@contextmanager
def _writing(path: PathName) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror or error}.") from error


def _layout(contents: Contents, checksum: str) -> tuple[bytes, list[NDArray[Any]]]:
    """A safetensors header, and the arrays in the order in which they follow it.

    The library's writer would hold two more copies of the arrays in memory.
    """
    metadata = {"graphnet_format": str(FORMAT), **contents.metadata, "sha256": checksum}
    # The widest types go first, so that every array is aligned.
    arrays = dict(sorted(contents.arrays.items(), key=lambda item: (-item[1].itemsize, item[0])))
    entries: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, x in arrays.items():
        dtype = "BOOL" if x.dtype.kind == "b" else f"{x.dtype.kind.upper()}{8 * x.itemsize}"
        start, end = end, end + x.nbytes
        entries[name] = {"dtype": dtype, "shape": x.shape, "data_offsets": (start, end)}
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, list(arrays.values())


def _check_format(path: PathName, found: str | None) -> None:
    if found is None:
        raise ModelFileError(
            f"{path} is a safetensors file, but not a graphnet model. To use its arrays, compile "
            "a spec and pass them to set_weights."
        )
    if found not in map(str, range(1, FORMAT + 1)):
        raise ModelFileError(
            f"{path} has format {found!r}, and this graphnet reads up to {FORMAT}. Upgrade it."
        )


def _checksum(contents: Contents) -> str:
    arrays = dict(sorted(contents.arrays.items()))
    layout = [(name, array.dtype.name, array.shape) for name, array in arrays.items()]
    digest = hashlib.sha256(json.dumps([contents.metadata, layout], sort_keys=True).encode())
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
