"""Lays a picture out and writes it. The pygraphviz wheel brings its own Graphviz."""

import os
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

from graphnet.errors import GraphnetError
from graphnet.files import SIGNATURE, atomic_write

_FORMATS = ("svg", "png", "pdf", "dot")
_PNG_DPI = 144
_MOST_PIXELS = 32_000  # along one side; Cairo can make no more than 32,767
_STDERR = 2
_graphviz = Lock()  # It keeps its state in globals.


def write_dot(dot: str, path: str | os.PathLike[str] | None) -> str:
    """With a path, writes the picture in the format that the suffix names. Returns `dot`."""
    if path is not None:
        suffix = format_of(Path(path), _FORMATS)
        write_picture(Path(path), dot.encode() if suffix == "dot" else lay_out(dot, suffix))
    return dot


def format_of(path: Path, formats: Sequence[str]) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in formats:
        choices = ", ".join(f".{each}" for each in formats)
        raise GraphnetError(f"{path}: a picture's name must end in one of {choices}")
    return suffix


def write_picture(path: Path, content: bytes) -> None:
    try:
        with atomic_write(path) as file:
            file.write(_signed(content, path.suffix.lower()))
    except OSError as error:
        raise GraphnetError(f"{path}: cannot write the file: {error.strerror}") from None


def lay_out(dot: str, suffix: str) -> bytes:
    """Runs Graphviz on DOT text, and returns the picture in the format `suffix`."""
    from pygraphviz import AGraph

    with _graphviz, _without_font_warnings():
        picture = AGraph(string=dot)
        if suffix == "png":
            picture.graph_attr.update(dpi=_PNG_DPI, size=_MOST_PIXELS // _PNG_DPI)
        return bytes(picture.draw(format=suffix, prog="dot"))


def _signed(content: bytes, suffix: str) -> bytes:
    """Adds graphnet's signature where the format allows a comment. DOT text already has it."""
    signature = SIGNATURE.encode()
    match suffix:
        case ".dot":
            return content
        case ".png":  # a text chunk, ahead of the 12 bytes of the closing one
            chunk = b"tEXtComment\0" + signature
            length, checksum = (len(chunk) - 4).to_bytes(4), zlib.crc32(chunk).to_bytes(4)
            return content[:-12] + length + chunk + checksum + content[-12:]
        case ".pdf":
            body, keyword, end = content.rpartition(b"startxref")
            return body + b"% " + signature + b"\n" + keyword + end
    return content + b"\n<!-- " + signature + b" -->\n"


@contextmanager
def _without_font_warnings() -> Iterator[None]:
    """Hides the warnings that the wheel's old Fontconfig prints about newer system settings."""
    with tempfile.TemporaryFile() as caught, os.fdopen(os.dup(_STDERR), "wb") as stderr:
        try:
            os.dup2(caught.fileno(), _STDERR)
            yield
        finally:
            os.dup2(stderr.fileno(), _STDERR)
            caught.seek(0)
            stderr.writelines(line for line in caught if not line.startswith(b"Fontconfig warn"))
