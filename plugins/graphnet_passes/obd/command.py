"""`graphnet prune`."""

import sys
from collections.abc import Callable
from pathlib import Path

from pydantic import Field, field_validator

import graphnet as gn

_COMPARED_CRITERIA = ("obs", "obd", "magnitude", "random")


@gn.register("prune")
class Prune(gn.Command):
    """Prune a trained model by Optimal Brain Surgeon or Damage, and save the result."""

    applies = "obd"

    curves: Path | None = Field(
        None,
        description="Also prune by the other criteria, and chart them all as .svg, .png or .pdf.",
    )

    def outputs(self) -> list[Path]:
        return [self.curves] if self.curves else []

    def finish(self, result: gn.Model, apply: Callable[..., gn.Model]) -> None:
        if self.curves and result.report:
            used = result.report.summary["criterion"]
            others = [name for name in _COMPARED_CRITERIA if name != used]
            print(f"Pruning again, by {', '.join(others)}.", file=sys.stderr)
            gn.plot([result, *(apply(criterion=name) for name in others)], self.curves, "sparsity")

    @field_validator("curves")
    @classmethod
    def _names_a_chart(cls, path: Path | None) -> Path | None:
        suffixes = [f".{name}" for name in gn.Chart.formats]
        if path and path.suffix.lower() not in suffixes:
            raise ValueError(f"a chart's name must end in one of {', '.join(suffixes)}")
        return path
