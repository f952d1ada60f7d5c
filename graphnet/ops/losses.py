"""Losses. Each gives the loss of every row or output, and training minimises their mean."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Tensor
from graphnet.ops.axes import channels
from graphnet.plugin import Loss, register


@register("cross_entropy")
class CrossEntropy(Loss):
    """−Σ target · log softmax(logits), over the last axis."""

    task = "classes"
    takes_logits_of = ("softmax", "log_softmax")

    label_smoothing: float = Field(
        0.0, ge=0, le=1, description="The share of each target that is spread over all classes."
    )
    class_weight: tuple[NonNegativeFloat, ...] | Literal["balanced"] | None = Field(
        None, description='A weight for each class, in their order, or "balanced".'
    )

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        shares = self._shares(target)
        shifted = prediction - prediction.max(-1, keepdims=True)
        powers = math.exp(shifted)
        # Σeˣ − 1, with the largest logit's own 1 left out of the sum: it would swamp a tiny loss.
        ties = math.equal(shifted, 0).sum(-1, keepdims=True) - 1
        others = math.where(shifted < 0, powers, 0).sum(-1, keepdims=True) + ties
        # A class with no share costs nothing, even if its logit is −∞.
        loss = math.where(shares, shares * (math.log1p(others) - shifted), 0).sum(-1)
        slope = powers * (shares.sum(-1, keepdims=True) / (1 + others)) - shares
        return math.with_derivative(loss, [prediction], lambda g: [g[..., None] * slope])

    def hessian_root(self, prediction: Tensor, target: Tensor, vector: Tensor) -> Tensor:
        # The Hessian is Σshares · (diag p − p·pᵀ), and diag √p − p·√pᵀ is a root of the bracket.
        p = math.softmax(prediction)
        scaled = math.sqrt(p) * vector
        total = self._shares(target).sum(-1, keepdims=True)
        return math.sqrt(total) * (scaled - p * scaled.sum(-1, keepdims=True))

    def _shares(self, target: Tensor) -> Tensor:
        """The weight of each class's log-probability, after smoothing and class weights."""
        classes = channels(target)
        if classes < 2:
            raise ShapeError(
                "cross_entropy needs a logit for each of two or more classes; "
                "for a single logit, use binary_cross_entropy"
            )
        smoothed = target * (1 - self.label_smoothing) + self.label_smoothing / classes
        if not isinstance(self.class_weight, tuple):  # `fit` puts numbers in place of "balanced".
            return smoothed
        if len(self.class_weight) != classes:
            raise ShapeError(
                f"`class_weight` has {len(self.class_weight)} entries for {classes} classes"
            )
        return smoothed * self.class_weight


@register("binary_cross_entropy")
class BinaryCrossEntropy(Loss):
    """−target · log p − (1 − target) · log(1 − p), with p = sigmoid(logit)."""

    task = "binary"
    takes_logits_of = ("sigmoid",)

    class_weight: tuple[NonNegativeFloat, NonNegativeFloat] | Literal["balanced"] = Field(
        (1.0, 1.0), description='The weights of targets 0 and 1, or "balanced".'
    )

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        weights = (1.0, 1.0) if self.class_weight == "balanced" else self.class_weight
        no, yes = weights[0] * (1 - target), weights[1] * target
        return no * math.softplus(prediction) + yes * math.softplus(-prediction)


@register("logistic")
class Logistic(Loss):
    """log(1 + exp(−target · prediction)), for targets ±1."""

    task = "margin"
    takes_logits_of = ("sigmoid",)

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return math.softplus(-target * prediction)


@register("mse")
class SquaredError(Loss):
    """(prediction − target)²."""

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        error = prediction - target
        return error * error


@register("huber")
class Huber(Loss):
    """Half the squared error up to delta, and a straight line beyond."""

    delta: float = Field(1.0, gt=0, description="The error at which the parabola ends.")

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        error = prediction - target
        line = self.delta * (abs(error) - self.delta / 2)
        return math.where(abs(error) <= self.delta, error * error / 2, line)


@register("mae")
class AbsoluteError(Loss):
    """|prediction − target|."""

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return abs(prediction - target)


@register("epsilon_insensitive")
class EpsilonInsensitive(Loss):
    """max(|prediction − target| − epsilon, 0), as in support vector regression."""

    epsilon: float = Field(0.1, ge=0, description="Errors up to this cost nothing.")

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return math.maximum(abs(prediction - target) - self.epsilon, 0)


@register("hinge")
class Hinge(Loss):
    """max(1 − target · prediction, 0), for targets ±1."""

    task = "margin"

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return math.maximum(1 - target * prediction, 0)


@register("penalty")
class Penalty(Loss):
    """The node's own value, with no target: a VAE's KL term, or a cost on activations."""

    task = "penalty"

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return prediction
