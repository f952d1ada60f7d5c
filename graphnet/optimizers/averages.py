"""Running averages that start from zero."""

from math import log
from typing import Annotated

from pydantic import Field

from graphnet import math
from graphnet.ir import Tensor
from graphnet.plugin import UpdateContext

Decay = Annotated[float, Field(ge=0, lt=1)]


def running_average(ctx: UpdateContext, name: str, value: Tensor, decay: float) -> Tensor:
    """Moves the state array `name` toward `value`, and returns the new average."""
    average = ctx.state(name, value.shape)
    return ctx.update(average, decay * average + (1 - decay) * value)


def total_weight(ctx: UpdateContext, decay: float) -> Tensor:
    """1 − decayᵗ: dividing an average by it removes the bias toward the zero it began at."""
    # In float32, subtracting 0.999 from 1 would lose three of seven digits.
    return -math.expm1(ctx.step * log(decay)) if decay else math.tensor(1)
