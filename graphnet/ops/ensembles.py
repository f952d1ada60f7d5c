"""Ensembles whose members lie side by side on the first axis of a row, and train at once."""

from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Tensor, describe
from graphnet.plugin import Context, Count, Op, register


@register("ensemble")
class Ensemble(Op):
    """Starts an ensemble: a copy of x for each member, on a new first axis."""

    members: Count = Field(description="The number of members.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return x.expanded((self.members, *x.dims))


@register("ensemble_dense")
class EnsembleDense(Op):
    """A dense layer of its own for each member: [members, inputs] becomes [members, units]."""

    units: Count = Field(description="The number of each member's outputs.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        members, inputs = _members_and_channels(x)
        init = {"name": "normal", "std": inputs**-0.5}
        weight = ctx.param("weight", [members, inputs, self.units], init)
        return math.contract("mi,miu->mu", x, weight) + ctx.param("bias", [members, self.units], 0)


@register("ensemble_mean")
class EnsembleMean(Op):
    """Ends an ensemble: the members' mean, over a temperature. A loss trains each member apart."""

    cross_validate: bool = Field(
        False, description="Whether each member holds out a fold of the training rows."
    )
    smoothing: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="With `cross_validate`, for classes: the share of each member's target that "
        "is the batch's mean target.",
    )

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        members, outputs = _members_and_channels(x)
        if self.cross_validate and members < 2:
            raise ShapeError("`cross_validate` needs two or more members")
        temperature = ctx.state("temperature", [], 1.0)
        offset = ctx.state("offset", [outputs], 0.0)
        shares = ctx.state("shares", [members], 1.0)
        return (x * (shares / (shares.sum() * temperature))[:, None]).sum(-2) + offset


def _members_and_channels(x: Tensor) -> tuple[int, int]:
    if len(x.dims) != 2:
        raise ShapeError(
            f"it needs an input of shape [members, channels], not {describe(x.dims)}; "
            "the op `ensemble` makes one of a flat row"
        )
    return x.dims[0], x.dims[1]
