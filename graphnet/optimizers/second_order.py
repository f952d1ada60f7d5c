"""An optimizer that scales each weight's step by the curvature of the loss."""

from pydantic import Field

from graphnet.ir import Tensor
from graphnet.optimizers.averages import Decay, running_average, total_weight
from graphnet.plugin import Optimizer, UpdateContext, register


@register("levenberg_marquardt")
class LevenbergMarquardt(Optimizer):
    """Steps by lr · gradient / (h + damping), with h a running Gauss-Newton diagonal."""

    lr: float = Field(0.01, ge=0, description="The learning rate.")
    damping: float = Field(0.02, gt=0, description="Limits the step where the loss is flat.")
    decay: Decay = Field(0.95, description="The smoothing of the curvature.")

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        average = running_average(ctx, "curvature", ctx.curvature(), self.decay)
        curvature = average * (1 / total_weight(ctx, self.decay))
        return weight - ctx.lr * gradient / (curvature + self.damping)
