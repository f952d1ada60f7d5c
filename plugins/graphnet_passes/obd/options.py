"""What the user may ask of the `obd` pass."""

from typing import Literal, Self, TypeAlias

from pydantic import Field, field_validator, model_validator

import graphnet as gn

BUDGETS = {"max_params": "parameters", "max_flops": "flops", "max_bytes": "bytes"}
_GOALS = ("remove", "max_drop", "speedup", *BUDGETS)
_USUAL_SHARES = {"weight": 0.8, "unit": 0.5, "feature": 0.5}

ERRORS = ("loss", "rmse", "mae")  # the metrics of which less is better

Metric: TypeAlias = Literal[
    "accuracy",
    "balanced_accuracy",
    "auc",
    "average_precision",
    "f1",
    "precision",
    "recall",
    "r2",
    "rmse",
    "mae",
    "loss",
]


class Options(gn.Pass):
    level: Literal["weight", "unit", "feature"] = Field(
        "weight", description='What is removed: "weight", "unit" or "feature".'
    )
    remove: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The share of those still present. With no other goal, 0.8 of the weights, "
        "or half of the units or features.",
    )
    max_drop: float | None = Field(
        None, ge=0, description="Or: how far the validation `metric` may worsen."
    )
    metric: Metric | None = Field(
        None, description="What `max_drop` watches, on each output. Left out, accuracy or R²."
    )
    max_params: gn.Count | None = Field(None, description="Or: the most parameters to leave.")
    max_flops: gn.Count | None = Field(None, description="Or: the most operations for one row.")
    max_bytes: gn.Count | None = Field(None, description="Or: the largest model file.")
    speedup: float | None = Field(
        None, gt=1, description="Or: how many times faster `predict` is to be."
    )
    rounds: gn.Count | None = Field(
        None, description="The number of cuts. Left out, it grows with the depth of the cut."
    )
    retrain_epochs: int | None = Field(
        None,
        ge=0,
        description="In total; 0 is one cut and no training. Left out, it grows with the depth.",
    )
    criterion: str = Field(
        "obs", description='"obs", "obd", "magnitude", "random" or a registered one.'
    )

    @property
    def goal(self) -> tuple[str, float]:
        """The option that says when to stop, and its value."""
        return next(iter(self._goals().items()), ("remove", _USUAL_SHARES[self.level]))

    @property
    def metrics(self) -> list[str]:
        """Those that each round is measured by, besides the loss."""
        return ["accuracy", "rmse", "r2", *filter(None, [self.metric])]

    def _goals(self) -> dict[str, float]:
        return {name: value for name in _GOALS if (value := getattr(self, name)) is not None}

    @field_validator("criterion")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        gn.lookup(gn.Criterion, name)
        return name

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if len(goals := self._goals()) > 1:
            raise ValueError(f"{' and '.join(goals)} each say when to stop; give only one")
        if self.max_drop is not None and self.max_drop >= 1 and self.metric not in ERRORS:
            raise ValueError("max_drop must be below 1: a drop of one point is 0.01")
        return self
