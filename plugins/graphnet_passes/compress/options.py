"""What the user may ask of the `compress` pass."""

from typing import Self

from pydantic import Field, model_validator

import graphnet as gn

_USUAL_DROP = 0.01


class Options(gn.Pass):
    speedup: float | None = Field(
        None, gt=1, description="How many times faster `predict` is to be, on rows like the data's."
    )
    max_drop: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="Or: how far accuracy or R² may fall. With no other goal, 0.01.",
    )
    time_limit: float = Field(600, gt=0, description="The seconds that it may take.")
    quantize: bool = Field(True, description="Whether the result may be int8.")

    @property
    def goal(self) -> tuple[str, float]:
        """The option that says when to stop, and its value."""
        if self.speedup is not None:
            return "speedup", self.speedup
        return "max_drop", _USUAL_DROP if self.max_drop is None else self.max_drop

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if self.speedup is not None and self.max_drop is not None:
            raise ValueError("speedup and max_drop each say when to stop; give only one")
        return self
