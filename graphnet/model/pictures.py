"""`gn.render` and `gn.plot`: the graph, its schedules, and the views that passes bring."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from graphnet.errors import GraphnetError, blamed_on, suggest
from graphnet.files import PathName
from graphnet.model.api import compile
from graphnet.model.model import Model
from graphnet.plugin import Chart, Overlay, View, registered
from graphnet.render import Blocks, draw, draw_overlay, draw_schedule
from graphnet.render.figures import new_figure, write_figure
from graphnet.spec import SpecLike, load_spec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

V = TypeVar("V", bound=View)


def render(
    subject: Model | SpecLike,
    path: PathName | None = None,
    view: str = "graph",
    blocks: Blocks | None = None,
) -> str:
    """Draws a model or a spec, and returns the picture as DOT text.

    With a `path`, it also writes SVG, PNG, PDF or DOT, by the suffix. `view` is "graph",
    "schedule", or the name of an `Overlay`. `blocks` is "open" or "folded". By default they are
    open in a small graph, and folded in a large one.
    """
    if blocks not in (None, "folded", "open"):
        raise GraphnetError(f'blocks are "folded" or "open", not {blocks!r}.')
    if blocks and view != "graph":
        raise GraphnetError('only the view "graph" can fold or open blocks.')
    if view == "graph":
        if isinstance(subject, Model):
            return draw(subject.layers, path, blocks, subject.masks)
        return draw(load_spec(subject), path, blocks)
    if view == "schedule":
        model = subject if isinstance(subject, Model) else compile(subject)
        return draw_schedule(model.layers, model.schedule, path)
    if view not in (overlays := views_of(Overlay)):
        advice = suggest(view, ["graph", "schedule", *overlays])
        raise GraphnetError(f"there is no view {view!r}. {advice}")
    model = _accepted(overlays[view], subject)
    with blamed_on(f"view {view!r}"):
        annotations, caption = overlays[view].annotate(model), overlays[view].caption(model)
    return draw_overlay(model.layers, annotations, caption, path)


def plot(models: Model | Sequence[Model], path: PathName, view: str | None = None) -> None:
    """Writes a chart of what a pass did to one model or several, as SVG, PNG or PDF.

    `view` is the name of a `Chart`. By default, it is one that accepts the first model.
    """
    models, charts = [models] if isinstance(models, Model) else list(models), views_of(Chart)
    if not models:
        raise GraphnetError("a chart needs at least one model.")
    if view is None:
        names = sorted(charts, key=lambda name: not charts[name].is_default)
        accepting = (name for name in names if _accepts(charts[name], models[0]))
        view = next(accepting, next(iter(names), ""))
    if view not in charts:
        raise GraphnetError(f"there is no chart {view!r}. {suggest(view, charts)}")
    figure = chart_figure(charts[view], models)
    if models[0].backend.ranks.is_first:
        write_figure(figure, Path(path))


def views_of(kind: type[V]) -> dict[str, V]:
    """The registered charts or overlays, by name."""
    return {name: view() for name, view in registered(kind).items() if issubclass(view, kind)}


def chart_figure(chart: Chart, models: Sequence[Model]) -> "Figure":
    accepted = [_accepted(chart, model) for model in models]
    with new_figure(6.4, 4.3) as figure, blamed_on(f"view {chart.registered_as!r}"):
        chart.draw(figure, accepted)
    return figure


def _accepts(view: View, subject: object) -> bool:
    with blamed_on(f"view {view.registered_as!r}"):
        return isinstance(subject, Model) and view.accepts(subject)


def _accepted(view: View, subject: object) -> Model:
    if not (isinstance(subject, Model) and _accepts(view, subject)):
        raise GraphnetError(f"this picture needs a model with {view.needs}")
    return subject
