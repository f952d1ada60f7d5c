"""The table that ends `train` and a pass's command: the saved models, and what the pass gained."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import typer
from rich.filesize import decimal as bytes_text

import graphnet as gn
from graphnet.cli.display import note, show_json, show_table
from graphnet.cli.holdout import Holdout
from graphnet.text import counted, is_main_metric, metric_text

_MOST_METRICS = 9
_NOTICEABLE_BYTES = 10**7
_COSTS = ("parameters", "size", "latency")


class Result(NamedTuple):
    stage: str  # such as "trained" or "unpruned"
    model: gn.Model
    file: Path


class Latencies(NamedTuple):
    """The time of `predict` before and after a pass, on one batch."""

    rows: int
    milliseconds: Sequence[float]

    @classmethod
    def reported(cls, report: gn.Report | None) -> "Latencies | None":
        """Those that the pass measured itself, so that the table agrees with its report."""
        match report and report.summary:
            case {"timed_rows": rows, "costs": [{"latency_ms": before}, {"latency_ms": after}]}:
                return cls(rows, [before, after])
        return None

    @classmethod
    def measured(cls, results: Sequence[Result], data: gn.Dataset) -> "Latencies":
        rows = gn.timing.timed_rows(results[0].model, data)
        return cls(rows.rows, gn.timing.latencies_ms([(each.model, rows) for each in results]))


def show_results(
    results: Sequence[Result],
    parts: Holdout,
    json: bool,
    latencies: Latencies | None = None,
    extra: Mapping[str, object] | None = None,
) -> None:
    """`results` holds one model, or the models before and after a pass. `extra` is for the JSON."""
    model = results[-1].model
    has_metrics = bool(model.layers.losses and (parts.judged.targets or not model.layers.targets))
    figures = [_figures(each, parts.judged if has_metrics else None) for each in results]
    baseline = model.baseline(parts.judged) if has_metrics else {}
    if len(results) > 1:
        latencies = latencies or Latencies.measured(results, parts.judged)
        for each, milliseconds in zip(figures, latencies.milliseconds, strict=True):
            each |= {"latency_ms": milliseconds, "timed_rows": latencies.rows}
    *before, last = figures
    if json:
        rows = {"train": parts.train.rows, "validation": getattr(parts.validation, "rows", 0)}
        others = {"unpruned": before[0] if before else None, "report": model.report}
        show_json({**last, "baseline": baseline, "rows": rows, **others, **(extra or {})})
        return

    if model.backend.ranks.is_first:
        _explain_file_size(last["file"], last["bytes"])
    names = _main_metrics(model, last["metrics"])
    table = [
        [result.stage, *_metric_cells(each["metrics"], names), *_cost_cells(each), str(result.file)]
        for result, each in zip(results, figures, strict=True)
    ]
    if has_metrics:
        table.append([baseline_name(model), *_metric_cells(baseline, names), "", "", "", ""])
    title = f"on {parts.description}" if has_metrics else "model"
    show_table([title, *names, *_COSTS, "file"], table, right=[*names, *_COSTS])
    explain_positive_class(model, baseline)
    if before:
        typer.echo(f"\nThe {results[-1].stage} model {_gain(before[0], last)}.")


def baseline_name(model: gn.Model) -> str:
    """What the baseline always answers."""
    answers = {"commonest class" if head.classifies else "mean" for head in model.heads}
    return f"always the {' or '.join(sorted(answers))}"


def explain_positive_class(model: gn.Model, baseline: Mapping[str, float]) -> None:
    """F1 is high for any model if it is about the commoner of two classes, so this says when."""
    is_chosen = model.spec.data and model.spec.data.positive is not None
    if baseline.get("recall") != 1 or is_chosen or any(head.is_multi_label for head in model.heads):
        return
    if len(classes := model.classes or ()) == 2:
        rarer, commoner = map(str, classes)
        note(f"f1 is about the commoner class, {commoner!r}. For {rarer!r}, train with --positive.")


def _figures(result: Result, data: gn.Dataset | None) -> dict[str, Any]:
    costs = result.model.costs
    metrics = {} if data is None else result.model.evaluate(data)
    return {
        "file": result.file,
        "parameters": costs.parameters,
        "bytes": costs.bytes,
        "metrics": metrics,
    }


def _explain_file_size(file: Path, model_bytes: int) -> None:
    if (size := file.stat().st_size) > model_bytes + _NOTICEABLE_BYTES:
        note(f"{file} takes {bytes_text(size)}, since it also holds what --resume needs.")


def _main_metrics(model: gn.Model, metrics: Mapping[str, float]) -> list[str]:
    """If there are too many for a line, those of single target columns are left to `evaluate`."""
    names = [name for name in metrics if is_main_metric(name)]
    if len(names) <= _MOST_METRICS or not model.encoding:
        return names
    of_columns = tuple(f"{column}_" for column in model.encoding.target_names)
    return [name for name in names if not name.startswith(of_columns)]


def _metric_cells(metrics: Mapping[str, float], names: Sequence[str]) -> list[str]:
    return [metric_text(name, metrics.get(name)) for name in names]


def _cost_cells(figures: Mapping[str, Any]) -> list[str]:
    ms = figures.get("latency_ms")
    latency = "" if ms is None else f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"
    return [f"{figures['parameters']:,}", bytes_text(figures["bytes"]), latency]


def _gain(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    shrinkage = before["bytes"] / after["bytes"]
    speedup = before["latency_ms"] / after["latency_ms"]
    return (
        f"is {_times(shrinkage, 'smaller', 'larger', 'the same size')} and "
        f"{_times(speedup, 'faster', 'slower', 'as fast')}, "
        f"predicting {counted(after['timed_rows'], 'row')} at a time"
    )


def _times(ratio: float, better: str, worse: str, equal: str) -> str:
    factor = f"{max(ratio, 1 / ratio):.1f}"
    return f"about {equal}" if factor == "1.0" else f"{factor}× {better if ratio > 1 else worse}"
