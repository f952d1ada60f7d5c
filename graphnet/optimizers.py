"""The built-in optimizers. Each gives the update of one weight array, as its equations do."""

from math import log
from typing import Annotated

from pydantic import Field

from graphnet.ir import Tensor
from graphnet.math import contract, expm1, sqrt, tensor
from graphnet.plugin import Count, Optimizer, UpdateContext, register

Decay = Annotated[float, Field(ge=0, lt=1)]

_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # Muon's coefficients of s, s³ and s⁵
_SHORTEST_SIDE = 16  # Muon leaves a narrower matrix, as an output layer's usually is, to Adam.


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
        """The root of the bias-corrected average of the squared gradients, plus `eps`."""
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


@register("muon")
class Muon(Adam):
    """Orthogonalises the momentum of each layer's matrix. Other arrays get Adam's step."""

    scale: float = Field(0.2, gt=0, description="The typical step of a matrix's entry, over lr.")
    iterations: Count = Field(5, description="The Newton-Schulz iterations in each step.")

    def update(self, ctx: UpdateContext, weight: Tensor, gradient: Tensor) -> Tensor:
        sides = weight.dims[-2:]
        if not ctx.name.endswith(".weight") or len(sides) < 2 or min(sides) < _SHORTEST_SIDE:
            return super().update(ctx, weight, gradient)
        momentum = self.betas[0]
        mean = running_average(ctx, "mean", gradient, momentum)
        look_ahead = momentum * mean + (1 - momentum) * gradient
        step = self._orthogonalised(look_ahead.reshape(-1, *sides)).with_dims(weight.dims)
        return weight - ctx.lr * (self.scale * float(max(sides) ** 0.5)) * step

    def _orthogonalised(self, x: Tensor) -> Tensor:
        """Each of a stack of matrices, with its singular values moved toward 1."""
        linear, cubic, quintic = _NEWTON_SCHULZ
        is_tall = x.dims[1] >= x.dims[2]  # The Gram matrix is that of the shorter side.
        x = x * (1 / sqrt((x * x).sum((1, 2)) + 1e-30))[:, None, None]
        for _ in range(self.iterations):
            gram = contract("mki,mkj->mij" if is_tall else "mik,mjk->mij", x, x)
            factor = cubic * gram + quintic * _product(gram, gram)
            x = linear * x + (_product(x, factor) if is_tall else _product(factor, x))
        return x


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


def running_average(ctx: UpdateContext, name: str, value: Tensor, decay: float) -> Tensor:
    """Moves the state array `name` toward `value`, and returns the new average."""
    average = ctx.state(name, value.shape)
    return ctx.update(average, decay * average + (1 - decay) * value)


def total_weight(ctx: UpdateContext, decay: float) -> Tensor:
    """1 − decayᵗ. Dividing a running average by it corrects the bias of its start at zero."""
    # In float32, subtracting 0.999 from 1 would lose three of seven digits.
    return -expm1(ctx.step * log(decay)) if decay else tensor(1)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return contract("mik,mkj->mij", left, right)
