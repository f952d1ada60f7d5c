"""Lays a picture out and writes it. The pygraphviz wheel brings its own Graphviz."""

from os import PathLike
from pathlib import Path

from graphnet.errors import GraphnetError
from graphnet.graph import Graph
from graphnet.render.diagram import to_dot

_FORMATS = ("svg", "png", "pdf", "dot")
_PNG_DPI = 144


def draw(graph: Graph, path: str | PathLike[str] | None = None) -> str:
    """The graph as DOT text. With a path, also writes it in the format that the suffix names."""
    dot = to_dot(graph)
    if path is not None:
        _write(dot, Path(path))
    return dot


def _write(dot: str, path: Path) -> None:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        choices = ", ".join(f".{each}" for each in _FORMATS)
        raise GraphnetError(f"{path}: a picture's name must end in one of {choices}")
    content = dot.encode() if suffix == "dot" else _lay_out(dot, suffix)
    try:
        path.write_bytes(content)
    except OSError as error:
        raise GraphnetError(f"{path}: cannot write the picture: {error.strerror}") from None


def _lay_out(dot: str, suffix: str) -> bytes:
    from pygraphviz import AGraph

    picture = AGraph(string=dot)
    if suffix == "png":
        picture.graph_attr["dpi"] = _PNG_DPI
    return bytes(picture.draw(format=suffix, prog="dot"))
