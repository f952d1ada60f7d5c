"""What a run of `compress` tells about itself, and its curve of accuracy against speed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import graphnet as gn
from graphnet_passes.compress.judge import Judge, Score
from graphnet_passes.compress.options import Options
from graphnet_passes.obd.report import rounded, size_costs, watched_metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLE = "Compression"
_FLATTERED = (
    "The original may have been trained on the rows that judged it, which flatters the result. "
    "For figures on unseen rows, give --validation FILE, or validation=(x, y)."
)


def row_of(stage: str, model: gn.Model, score: Score) -> dict[str, Any]:
    form = "int8" if model.layers.is_quantized else "float"
    row = {"stage": stage, "form": form, "flops": model.costs.flops, "speedup": score.speedup}
    return row | {"drop": score.drop, "agreement": score.agreement, **score.metrics}


def make_report(
    options: Options,
    original: gn.Model,
    result: gn.Model,
    score: Score,
    judge: Judge,
    rows: Sequence[Mapping[str, Any]],
    facts: Mapping[str, object],
    is_unseen: bool,
) -> gn.Report:
    """`is_unseen` says that the user gave the rows that judge, apart from the training data."""
    goal, asked = options.goal
    reached = score.speedup if goal == "speedup" else score.drop
    is_met = reached >= asked if goal == "speedup" else reached <= asked
    first = Score(1.0, score.latency_ms * score.speedup, 0.0, 1.0, judge.metrics)
    costs = [
        {"model": name, **size_costs(model), "latency_ms": each.latency_ms}
        | {"agreement": each.agreement, **each.metrics}
        for name, model, each in (("before", original, first), ("after", result, score))
    ]
    summary = {"layers": _changed_layers(original.layers, result.layers), "costs": costs}
    summary |= {**facts, "rows judged": judge.rows.rows, "timed_rows": judge.timed.rows}  # type: ignore[dict-item]
    verdict = {"goal": goal, "asked": asked, "reached": reached, "met": is_met}
    verdict |= {"speedup": score.speedup, "drop": score.drop}
    verdict |= {} if is_unseen or not judge.has_labels else {"caution": _FLATTERED}
    verdict["outcome"] = _outcome(goal, asked, is_met, score, judge)
    return gn.Report(
        title=_TITLE,
        summary=rounded(summary | verdict),
        rows=rounded([row_of("original", original, first), *rows]),
    )


def _outcome(goal: str, asked: float, is_met: bool, score: Score, judge: Judge) -> str:
    measure = "a drop" if judge.has_labels else "a change in its answers"
    result = f"{score.speedup:.3g} times as fast, with {measure} of {score.drop:.3g}"
    result += f" on {judge.rows.rows:,} rows"
    if not is_met:
        return f"The goal, {goal} {asked:g}, was NOT met. The best model found is {result}."
    if score.speedup == 1:
        return f"No faster model stayed within {goal} {asked:g}, so this is the original."
    return f"The goal, {goal} {asked:g}, was met: the model is {result}."


def _changed_layers(before: gn.Graph, after: gn.Graph) -> list[dict[str, Any]]:
    """A layer of a block that has gone has 0 left."""
    rows = []
    for node in before.nodes:
        left = after[node.name] if node.name in after and after[node.name].op == node.op else None
        for option in node.options.keys() & {"units", "filters", "heads"}:
            if (count := left.options[option] if left else 0) != node.options[option]:
                row = {"name": node.name, "of": option, "before": node.options[option]}
                rows.append(row | {"after": count})
    return rows


@gn.register("speed")
class Speed(gn.Chart):
    """Each model that `compress` measured: its metric against its speed-up."""

    needs = "a report of compress. Compress it first."
    is_default = True

    def accepts(self, model: gn.Model) -> bool:
        return model.report is not None and model.report.title == _TITLE

    def caption(self, model: gn.Model) -> str:
        summary = model.report.summary if model.report else {}
        return " ".join(summary[key] for key in ("outcome", "caution") if key in summary)

    def draw(self, figure: Figure, models: Sequence[gn.Model]) -> None:
        reports = [model.report for model in models if model.report]
        shared = set.intersection(*(set(row) for report in reports for row in report.rows))
        metric = next(iter(watched_metrics(sorted(shared))), "agreement")
        axes = figure.add_subplot()
        for number, report in enumerate(reports):
            for label, marker, is_cut in (("retrained", "o-", False), ("only cut", "x:", True)):
                rows = [row for row in report.rows if (row["stage"] == "cut") == is_cut]
                if points := sorted((row["speedup"], row[metric]) for row in rows):
                    label = label if not number else ""
                    axes.plot(*zip(*points, strict=True), marker, color=f"C{number}", label=label)
            result = report.summary["speedup"], report.summary["costs"][1][metric]
            axes.plot(*result, "*", color="C3", ms=14, label="" if number else "the result")
        axes.set(xlabel="times as fast as the original", ylabel=metric.replace("_", " "))
        axes.legend()
