"""The record of one call of `fit`."""

from dataclasses import dataclass, field
from math import nan
from typing import Literal, TypeAlias

from graphnet.errors import suggest
from graphnet.text import format_records

Reason: TypeAlias = Literal["epochs", "steps", "settle", "early_stopping", "callback"]


@dataclass(eq=False)
class History:
    """Each series has one float an epoch, and is also an attribute: `history.val_accuracy`."""

    series: dict[str, list[float]] = field(default_factory=lambda: {"loss": []})
    stopped_by: Reason | None = None  # None while the run goes on
    pending: list[str] = field(default_factory=list)  # passes that wait for training to end
    findings: list[str] = field(default_factory=list)  # as from `Model.diagnose`, if that was run
    # The metrics that the last validation left out, each with the reason.
    undefined: dict[str, str] = field(default_factory=dict, repr=False)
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
        """Adds an epoch. A metric that only some epochs define is NaN in the others."""
        epochs = len(self.loss)
        for name in entry:
            self.series.setdefault(name, [nan] * epochs)
        for name, values in self.series.items():
            values.append(entry.get(name, nan))

    def rows(self) -> list[dict[str, float]]:
        """A record for each epoch, with its number from 1."""
        by_epoch = enumerate(zip(*self.series.values(), strict=True), 1)
        return [{"epoch": at, **dict(zip(self.series, row, strict=True))} for at, row in by_epoch]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History) and repr(self) == repr(other)  # so that NaN equals NaN

    def __getattr__(self, name: str) -> list[float]:
        series: dict[str, list[float]] = vars(self).get("series", {})  # absent while unpickling
        if name not in series:
            raise AttributeError(f"this history has no {name!r}. {suggest(name, series)}")
        return series[name]

    def _repr_svg_(self) -> str | None:
        from graphnet.render.figures import figure_svg
        from graphnet.render.learning_curves import curves

        return figure_svg(curves(self.series)) if self.loss else None

    def __str__(self) -> str:
        return format_records(self.rows())
