"""Gradient descent, with one learning rate for all weights."""

from pydantic import Field

from graphnet.ir import Tensor
from graphnet.optimizers.averages import Decay
from graphnet.plugin import Optimizer, UpdateContext, register


@register("sgd")
class Sgd(Optimizer):
    """Steps against the gradient."""

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        return weight - ctx.lr * gradient


@register("momentum")
class Momentum(Optimizer):
    """Steps against a velocity, the decaying sum of past gradients."""

    momentum: Decay = Field(0.9, description="The share of the velocity that each step keeps.")

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        return weight - ctx.lr * self.velocity(ctx, gradient)

    def velocity(self, ctx: UpdateContext, gradient: Tensor) -> Tensor:
        velocity = ctx.state("velocity", gradient.shape)
        return ctx.update(velocity, self.momentum * velocity + gradient)


@register("nesterov")
class Nesterov(Momentum):
    """Momentum that looks one step ahead."""

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        return weight - ctx.lr * (gradient + self.momentum * self.velocity(ctx, gradient))
