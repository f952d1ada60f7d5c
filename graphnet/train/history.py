"""The record of one call of `fit`."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from graphnet.errors import suggest
from graphnet.render.figures import figure_svg
from graphnet.render.learning_curves import curves
from graphnet.text import format_records

Reason: TypeAlias = Literal["epochs", "steps", "settle", "early_stopping", "callback"]


@dataclass
class History:
    """Each series has one float an epoch, and is also an attribute: `history.val_accuracy`."""

    series: dict[str, list[float]] = field(default_factory=lambda: {"loss": []})
    stopped_by: Reason | None = None  # None while the run goes on
    pending: list[str] = field(default_factory=list)  # passes that wait for training to end
    findings: list[str] = field(default_factory=list)  # as from `Model.diagnose`, if that was run
    # By epoch, then by layer. `graphnet train --report` measures them.
    gradient_norms: dict[int, dict[str, float]] = field(default_factory=dict)

    @property
    def loss(self) -> list[float]:
        """The mean over each epoch's rows, in training mode and with penalties."""
        return self.series["loss"]

    @property
    def val_loss(self) -> list[float]:
        return self.series.get("val_loss", [])

    def record(self, entry: dict[str, float]) -> None:
        for name, value in entry.items():
            self.series.setdefault(name, []).append(value)

    def __getattr__(self, name: str) -> list[float]:
        series: dict[str, list[float]] = vars(self).get("series", {})  # absent while unpickling
        if name not in series:
            raise AttributeError(f"this history has no {name!r}. {suggest(name, series)}")
        return series[name]

    def _repr_svg_(self) -> str | None:
        return figure_svg(curves(self.series)) if self.loss else None

    def __str__(self) -> str:
        entries = (
            dict(zip(self.series, row, strict=True))
            for row in zip(*self.series.values(), strict=True)
        )
        return format_records(
            [{"epoch": number, **entry} for number, entry in enumerate(entries, 1)]
        )
