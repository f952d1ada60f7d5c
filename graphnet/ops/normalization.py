"""Normalization layers. Those that subtract a mean do so before they square, to keep digits."""

from math import prod, sqrt

from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Tensor
from graphnet.ops.axes import channels
from graphnet.plugin import Context, Count, Op, register


class Normalization(Op):
    eps: float = Field(1e-5, ge=0, description="Added to the variance, inside the root.")

    def gamma_and_beta(self, ctx: Context, x: Tensor) -> tuple[Tensor, Tensor]:
        return ctx.param("gamma", [channels(x)], 1.0), ctx.param("beta", [channels(x)], 0.0)


@register("batch_norm")
class BatchNorm(Normalization):
    """Standardises each channel: over the batch in training, by running statistics otherwise."""

    decay: float = Field(
        0.9, ge=0, le=1, description="running = decay · running + (1 − decay) · batch."
    )

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        if not x.batched:
            raise ShapeError("its input is the same for every row, so it has no batch statistics")
        gamma, beta = self.gamma_and_beta(ctx, x)
        running_mean = ctx.state("running_mean", gamma.shape, 0.0)
        running_var = ctx.state("running_var", gamma.shape, 1.0)
        if not ctx.training:
            # Taking the mean off first keeps the digits that a large one would cancel.
            return (x - running_mean) * (gamma / math.sqrt(running_var + self.eps)) + beta

        if prod(x.dims[:-1]) == 1:
            ctx.require_rows(2)
        axes = range(x.ndim - 1)
        n = x.count(axes)
        mean = x.mean(axes)
        centred = x - mean
        # With the division inside, the sum overflows only if the variance does.
        variance = (centred * (1 / n) * centred).sum(axes)
        for running, batch in (running_mean, mean), (running_var, variance * (n / (n - 1))):
            ctx.update(running, self.decay * running + (1 - self.decay) * batch)

        scale = 1 / math.sqrt(variance + self.eps)
        normal = centred * scale

        def derivative(g: Tensor) -> list[Tensor]:
            by_gamma, by_beta = (g * normal).sum(axes), g.sum(axes)
            by_x = (g - by_beta / n - normal * (by_gamma / n)) * (gamma * scale)
            return [by_x, by_gamma, by_beta]

        return math.with_derivative(normal * gamma + beta, [x, gamma, beta], derivative)


@register("layer_norm")
class LayerNorm(Normalization):
    """Standardises the last axis of each row."""

    bias: bool = Field(True, description="Whether to add a learned number, beta, to each channel.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        n = channels(x)
        gamma, beta = (
            self.gamma_and_beta(ctx, x) if self.bias else (ctx.param("gamma", [n], 1.0), 0)
        )
        # Scaling by a power of two is exact and cancels below, and keeps the sums from overflowing.
        shrink = 0.5 ** (2 * n).bit_length()
        small = x * shrink
        centred = small - small.mean(-1, keepdims=True)
        # √(variance + eps) is the length of the centred row, with √(n · eps) appended, over √n.
        appended = math.broadcast_to(sqrt(n * self.eps) * shrink, [1])
        scale = sqrt(n) / math.norm([centred, appended], axis=-1)
        normal = centred * scale

        def derivative(g: Tensor) -> list[Tensor]:
            """Takes both means in one pass over the data, where autodiff would take two."""
            by_normal = g * gamma
            shift, stretch = (y.mean(-1, keepdims=True) for y in (by_normal, by_normal * normal))
            return [(by_normal - shift - normal * stretch) * (scale * shrink), g * normal]

        return math.with_derivative(normal * gamma, [x, gamma], derivative) + beta


@register("rms_norm")
class RmsNorm(Normalization):
    """Divides the last axis of each row by its root mean square."""

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        n = channels(x)
        gamma = ctx.param("gamma", [n], 1.0)
        appended = math.broadcast_to(sqrt(n * self.eps), [1])
        return x * (sqrt(n) / math.norm([x.astype(float), appended], axis=-1)) * gamma


@register("group_norm")
class GroupNorm(Normalization):
    """Standardises each group of a row's channels, over all its positions."""

    groups: Count = Field(description="The number of groups, which must divide the channels.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        if channels(x) % self.groups:
            raise ShapeError(
                f"`groups` is {self.groups}, which does not divide the {channels(x)} channels"
            )
        gamma, beta = self.gamma_and_beta(ctx, x)
        size, places = channels(x) // self.groups, range(-len(x.dims), -1)

        def group_mean(values: Tensor) -> Tensor:
            """Each channel's group mean. Positions are summed first, which vectorizes."""
            # With the division inside, the sum overflows only if the mean does.
            sums = (values * (1 / (size * x.count(places)))).sum(places)
            means = sums.with_dims((self.groups, size)).sum(-1, keepdims=True)
            return means.expanded((self.groups, size)).with_dims(gamma.dims)

        centred = x - group_mean(x)
        return centred * (gamma / math.sqrt(group_mean(centred * centred) + self.eps)) + beta
