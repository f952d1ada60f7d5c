"""The table that ends `train` and a pass's command: each saved model beside the baseline."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import graphnet as gn
from graphnet.cli.display import show_json, show_table
from graphnet.cli.holdout import Holdout
from graphnet.text import is_main_metric, metric_text

_MOST_METRICS = 9


class Result(NamedTuple):
    """A saved model, and how well it does."""

    stage: str  # such as "trained"
    file: Path
    parameters: int  # those that are not masked out
    metrics: dict[str, float]

    @classmethod
    def of(cls, stage: str, model: gn.Model, file: Path, data: Holdout) -> "Result":
        return cls(stage, file, model.costs.parameters, model.evaluate(data.judged))

    def as_json(self) -> dict[str, object]:
        return {"file": self.file, "parameters": self.parameters, "metrics": self.metrics}


def show_results(
    results: Sequence[Result], model: gn.Model, parts: Holdout, json: bool, **more: object
) -> None:
    """The last of `results` is that of `model`. `more` goes into the JSON."""
    *before, last = results
    baseline = model.baseline(parts.judged)
    if json:
        held_out = parts.validation.rows if parts.validation else 0
        show_json(
            last.as_json()
            | {"baseline": baseline, "rows": {"train": parts.train.rows, "validation": held_out}}
            | {"unpruned": before[0].as_json() if before else None, "report": model.report, **more}
        )
        return
    names = [name for name in last.metrics if is_main_metric(name)]
    if len(names) > _MOST_METRICS:  # Those of many columns are left to `evaluate`.
        columns = (
            tuple(f"{name}_" for name in model.encoding.target_names) if model.encoding else ()
        )
        names = [name for name in names if not name.startswith(columns)]
    rows = [
        [each.stage, *_cells(each.metrics, names), f"{each.parameters:,}", str(each.file)]
        for each in results
    ]
    rows.append([baseline_name(model), *_cells(baseline, names), "", ""])
    figures = [*names, "parameters"]
    show_table([f"on {parts.description}", *figures, "file"], rows, right=figures)


def baseline_name(model: gn.Model) -> str:
    """What the trivial model always answers."""
    answers = {"commonest class" if head.classifies else "mean" for head in model.heads}
    return f"always the {' or '.join(sorted(answers))}"


def _cells(metrics: dict[str, float], names: Sequence[str]) -> list[str]:
    return [metric_text(name, metrics.get(name)) for name in names]
