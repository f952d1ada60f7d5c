"""Gradient clipping."""

from typing import Self

from pydantic import Field, model_validator

import graphnet as gn


@gn.register("clip")
class Clip(gn.Pass):
    """Limits the gradients before the optimizer sees them. With no option, `max_norm` is 1."""

    max_norm: float | None = Field(None, gt=0, description="For the norm of all together.")
    per_tensor_norm: float | None = Field(None, gt=0, description="For the norm of each array's.")
    max_value: float | None = Field(None, gt=0, description="For the size of each element.")

    @model_validator(mode="after")
    def _has_one_mode(self) -> Self:
        if [self.max_norm, self.per_tensor_norm, self.max_value].count(None) < 2:
            raise ValueError("give only one of `max_norm`, `per_tensor_norm` and `max_value`")
        return self

    def edit_gradients(
        self, gradients: dict[str, gn.Tensor], weights: dict[str, gn.Tensor]
    ) -> dict[str, gn.Tensor]:
        if limit := self.max_value:
            return {name: gn.math.clip(g, -limit, limit) for name, g in gradients.items()}
        if limit := self.per_tensor_norm:
            return {name: g * _factor(gn.math.norm(g), limit) for name, g in gradients.items()}
        factor = _factor(gn.math.norm(gradients.values()), self.max_norm or 1.0)
        return {name: g * factor for name, g in gradients.items()}


def _factor(norm: gn.Tensor, limit: float) -> gn.Tensor:
    return limit / gn.math.maximum(norm, limit)
