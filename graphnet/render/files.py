"""Lays a picture out and writes it. The pygraphviz wheel brings its own Graphviz."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from graphnet.errors import GraphnetError
from graphnet.graph import Graph
from graphnet.render.diagram import to_dot
from graphnet.render.saliency import saliency_looks

_FORMATS = ("svg", "png", "pdf", "dot")
_PNG_DPI = 144


def draw(graph: Graph, path: str | PathLike[str] | None = None) -> str:
    """The graph as DOT text. With a path, also writes it in the format that the suffix names."""
    return _written(to_dot(graph), path)


def draw_saliency(
    graph: Graph, report: Mapping[str, Any], path: str | PathLike[str] | None = None
) -> str:
    """Likewise, with the saliencies that a report of `obd` holds."""
    summary = f"weights by saliency ({report['summary']['criterion']})"
    return _written(
        to_dot(graph, saliency_looks(graph, report["details"]["saliency"]), summary), path
    )


def _written(dot: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        suffix = format_of(Path(path), _FORMATS)
        write_picture(Path(path), dot.encode() if suffix == "dot" else _lay_out(dot, suffix))
    return dot


def format_of(path: Path, formats: Sequence[str]) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in formats:
        choices = ", ".join(f".{each}" for each in formats)
        raise GraphnetError(f"{path}: a picture's name must end in one of {choices}")
    return suffix


def write_picture(path: Path, content: bytes) -> None:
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
