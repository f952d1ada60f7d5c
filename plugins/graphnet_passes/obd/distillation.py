"""The loss by which a thinned network learns from the answers of the whole one."""

from pydantic import Field

import graphnet as gn


@gn.register("distillation")
class Distillation(gn.Loss):
    """T² times the cross-entropy of logits / T, for targets that were softened alike."""

    task = "classes"
    takes_logits_of = ("softmax", "log_softmax")

    temperature: float = Field(3.0, gt=0, description="T, by which the logits are divided.")

    def forward(self, prediction: gn.Tensor, target: gn.Tensor) -> gn.Tensor:
        # The factor T² keeps the gradients at the size that they have at T = 1.
        return _cross_entropy().forward(prediction / self.temperature, target) * self.temperature**2

    def hessian_root(
        self, prediction: gn.Tensor, target: gn.Tensor, vector: gn.Tensor
    ) -> gn.Tensor | None:
        return _cross_entropy().hessian_root(prediction / self.temperature, target, vector)


def _cross_entropy() -> gn.Loss:
    return gn.lookup(gn.Loss, "cross_entropy")()
