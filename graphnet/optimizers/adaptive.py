"""Optimizers that scale each weight's step by the size of its past gradients."""

from pydantic import Field

from graphnet.ir import Tensor
from graphnet.math import sqrt
from graphnet.optimizers.averages import Decay, running_average, total_weight
from graphnet.plugin import Optimizer, UpdateContext, register


@register("adagrad")
class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients."""

    lr: float = Field(0.01, ge=0, description="The learning rate.")
    eps: float = Field(1e-10, gt=0, description="Added to the root.")

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        squares = ctx.state("squares", weight.shape)
        squares = ctx.update(squares, squares + gradient * gradient)
        return weight - ctx.lr * gradient / (sqrt(squares) + self.eps)


@register("rmsprop")
class Rmsprop(Optimizer):
    """Divides by the root of a running average of squared gradients."""

    lr: float = Field(0.01, ge=0, description="The learning rate.")
    alpha: Decay = Field(0.99, description="The smoothing of the average.")
    eps: float = Field(1e-8, gt=0, description="Added to the root.")

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        square = running_average(ctx, "square", gradient * gradient, self.alpha)
        return weight - ctx.lr * gradient / (sqrt(square) + self.eps)


@register("adadelta")
class Adadelta(Optimizer):
    """Scales by the ratio of recent steps to recent gradients."""

    lr: float = Field(1.0, ge=0, description="The learning rate.")
    rho: Decay = Field(0.9, description="The smoothing of both averages.")
    eps: float = Field(1e-6, gt=0, description="Added inside both roots.")

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        square = running_average(ctx, "square", gradient * gradient, self.rho)
        step_square = ctx.state("step_square", weight.shape)
        step = sqrt((step_square + self.eps) / (square + self.eps)) * gradient
        ctx.update(step_square, self.rho * step_square + (1 - self.rho) * step * step)
        return weight - ctx.lr * step


@register("adam")
class Adam(Optimizer):
    """Divides the average gradient by the root of the average squared gradient."""

    betas: tuple[Decay, Decay] = Field(
        (0.9, 0.999), description="The smoothing of the gradients and of their squares."
    )
    eps: float = Field(1e-8, gt=0, description="Added to the root.")

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        mean = running_average(ctx, "mean", gradient, self.betas[0])
        rate = ctx.lr / total_weight(ctx, self.betas[0])
        return weight - rate * mean / self.typical_size(ctx, gradient)

    def typical_size(self, ctx: UpdateContext, gradient: Tensor) -> Tensor:
        square = running_average(ctx, "square", gradient * gradient, self.betas[1])
        return sqrt(square) * (1 / sqrt(total_weight(ctx, self.betas[1]))) + self.eps


@register("nadam")
class Nadam(Adam):
    """Adam with Nesterov's look-ahead, and a momentum that warms up."""

    lr: float = Field(0.002, ge=0, description="The learning rate.")
    momentum_decay: float = Field(0.004, ge=0, description="How fast the momentum warms up.")

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        now, ahead = self._momentum(ctx.step), self._momentum(ctx.step + 1)
        product = ctx.state("momentum_product", [], 1.0)
        product = ctx.update(product, product * now)
        mean = running_average(ctx, "mean", gradient, self.betas[0])
        gradient_rate = ctx.lr * (1 - now) / (1 - product)
        mean_rate = ctx.lr * ahead / (1 - product * ahead)
        step = gradient_rate * gradient + mean_rate * mean
        return weight - step / self.typical_size(ctx, gradient)

    def _momentum(self, step: Tensor) -> Tensor:
        return self.betas[0] * (1 - 0.5 * 0.96 ** (step * self.momentum_decay))
