"""The pictures that are drawn from a pruned model's report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from graphnet.errors import GraphnetError
from graphnet.model.model import Model
from graphnet.model.saving.files import PathName
from graphnet.render import charts
from graphnet.render.figures import write_figure


def plot(
    models: Model | Sequence[Model],
    path: PathName,
    view: Literal["sparsity", "features"] = "sparsity",
) -> None:
    """Charts what pruning did, as SVG, PNG or PDF: a curve for each model, or one's features."""
    models = [models] if isinstance(models, Model) else list(models)
    if view not in ("sparsity", "features"):
        raise GraphnetError(f'there is no chart {view!r}, only "sparsity" and "features".')
    if not models or (view == "features" and len(models) > 1):
        raise GraphnetError(f"the chart {view!r} cannot show {len(models)} models.")
    reports, title = [pruning_report(model) for model in models], models[0].spec.name or ""
    if view == "sparsity":
        if len({tuple(report["rows"][0]) for report in reports}) > 1:
            raise GraphnetError("these models have different metrics, so they share no chart.")
        write_figure(charts.sparsity(reports, title), Path(path))
    elif "ranking" in reports[0]["summary"]:
        write_figure(charts.features(reports[0], title), Path(path))
    else:
        raise _no_report("a ranking of its features", ', level="feature"')


def pruning_report(model: object) -> dict[str, Any]:
    report = model.report if isinstance(model, Model) else None
    if report is None or "saliency" not in report.details:
        raise _no_report("a report of obd", "")
    return report.model_dump()


def _no_report(needed: str, options: str) -> GraphnetError:
    return GraphnetError(
        f"this picture needs a model with {needed}. Prune it first, or have it only ranked: "
        f'with --data DATA, or by model.apply("obd", x, y, remove=0{options}).'
    )
