"""The pictures of a graph. Each returns DOT text, and with a path also writes that file."""

from collections.abc import Mapping
from os import PathLike
from typing import TypeAlias

from graphnet.errors import SpecError
from graphnet.graph import Graph, build_with_dummy_sizes
from graphnet.ir import Array
from graphnet.plugin import Annotation, register
from graphnet.render.diagram import Blocks, Diagram
from graphnet.render.files import lay_out, write_dot
from graphnet.render.overlay import node_styles
from graphnet.render.schedule import schedule_dot
from graphnet.schedule import Schedule
from graphnet.spec import Spec
from graphnet.spec.spec import Preview

Destination: TypeAlias = str | PathLike[str] | None

_MOST_BOXES = 300  # in a preview. More would be slow to lay out.


def draw(
    subject: Graph | Spec,
    path: Destination = None,
    blocks: Blocks | None = None,
    masks: Mapping[str, Array] = {},
) -> str:
    return write_dot(_diagram(subject, blocks, masks).to_dot(), path)


def draw_schedule(graph: Graph, schedule: Schedule, path: Destination = None) -> str:
    return write_dot(schedule_dot(graph, schedule), path)


def draw_overlay(
    graph: Graph, annotations: Mapping[str, Annotation], caption: str, path: Destination = None
) -> str:
    styles = node_styles(graph, annotations)
    return write_dot(Diagram(graph, blocks="open").to_dot(styles, caption), path)


def preview(subject: Graph | Spec, masks: Mapping[str, Array] = {}) -> str | None:
    """SVG for a notebook or a page; None for a graph that is too large, or a faulty spec."""
    try:
        diagram = _diagram(subject, None, masks)
    except SpecError:
        return None
    return lay_out(diagram.to_dot(), "svg").decode() if diagram.boxes <= _MOST_BOXES else None


@register("svg")
class SvgPreview(Preview):
    def of(self, spec: Spec) -> str | None:
        return preview(spec)


def _diagram(subject: Graph | Spec, blocks: Blocks | None, masks: Mapping[str, Array]) -> Diagram:
    if isinstance(subject, Graph):
        return Diagram(subject, blocks=blocks, masks=masks)
    return Diagram(
        *build_with_dummy_sizes(subject), blocks=blocks, knows_loss=subject.loss != "auto"
    )
