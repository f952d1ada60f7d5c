"""The record of one call of `fit`."""

from dataclasses import dataclass, field
from math import nan
from typing import Literal, TypeAlias

from graphnet.errors import suggest
from graphnet.text import format_records

Reason: TypeAlias = Literal["epochs", "steps", "settle", "early_stopping", "callback"]


@dataclass(eq=False)
class History:
    """What `fit` returns, and what callbacks get: the losses and metrics of each epoch.

    `series` maps each name to a list with one float for each epoch. A series is also an attribute,
    such as `history.val_accuracy`. `stopped_by` says why the run ended. Printed, a history is a
    table, and in a notebook it shows the learning curves.
    """

    series: dict[str, list[float]] = field(default_factory=lambda: {"loss": []})
    stopped_by: Reason | None = None  # None while the run goes on
    pending: list[str] = field(default_factory=list)  # passes that wait for training to end
    # The warnings of `Model.diagnose`, if that was run.
    findings: list[str] = field(default_factory=list)
    # The metrics that the last validation left out, each with the reason.
    undefined: dict[str, str] = field(default_factory=dict, repr=False)
    # The validation data's metrics for always answering its commonest class or its mean.
    baseline: dict[str, float] = field(default_factory=dict, repr=False)
    # The norms of the gradients by epoch and then by layer, if `graphnet train --report` ran.
    gradient_norms: dict[int, dict[str, float]] = field(default_factory=dict)

    @property
    def loss(self) -> list[float]:
        """Each epoch's mean loss over its rows, in training mode and with penalties."""
        return self.series["loss"]

    @property
    def val_loss(self) -> list[float]:
        """Each epoch's loss on the validation data. It is empty if there was none."""
        return self.series.get("val_loss", [])

    def record(self, entry: dict[str, float]) -> None:
        """Adds one epoch's values, by name. A series gets NaN for the epochs that lack it."""
        epochs = len(self.loss)
        for name in entry:
            self.series.setdefault(name, [nan] * epochs)
        for name, values in self.series.items():
            values.append(entry.get(name, nan))

    def rows(self) -> list[dict[str, float]]:
        """A dict for each epoch, with its values by name and its number, from 1, as "epoch"."""
        by_epoch = enumerate(zip(*self.series.values(), strict=True), 1)
        return [{"epoch": at, **dict(zip(self.series, row, strict=True))} for at, row in by_epoch]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History) and repr(self) == repr(other)  # NaNs are then equal.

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
