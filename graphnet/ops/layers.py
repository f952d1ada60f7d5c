"""Layers that are little more than their arrays."""

from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Tensor
from graphnet.ops.axes import channels
from graphnet.ops.indexing import from_start
from graphnet.plugin import Context, Count, Op, register

_EXACT_IN_FLOAT32 = 2**24


class Biased(Op):
    """A layer that may end by adding a number to each channel."""

    bias: bool = Field(True, description="Whether to add a learned number to each output.")

    def add_bias(self, ctx: Context, y: Tensor) -> Tensor:
        return y + ctx.param("bias", [channels(y)], 0.0) if self.bias else y


@register("dense")
class Dense(Biased):
    """x · weight + bias, over the last axis."""

    units: Count = Field(description="The number of outputs.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        return self.add_bias(ctx, x @ ctx.param("weight", [channels(x), self.units]))


@register("embedding")
class Embedding(Op):
    """Replaces each whole number by a learned vector, on a new last axis."""

    vocabulary: Count = Field(
        description="The number of vectors. Inputs run from 0 to one below it."
    )
    units: Count = Field(description="The length of each vector.")
    sparse: bool = Field(
        False, description="Whether any optimizer updates only the vectors that a batch uses."
    )
    wrap: bool = Field(False, description="Whether a negative input counts from the table's end.")

    def forward(self, ctx: Context, indices: Tensor) -> Tensor:
        ctx.require_indices(indices, self.vocabulary, signed=self.wrap)
        if self.vocabulary > _EXACT_IN_FLOAT32 and indices.dtype == "float":
            raise ShapeError(
                f"floats tell only {_EXACT_IN_FLOAT32:,} indices apart; give the input the "
                'dtype "int64"'
            )
        shape, init = [self.vocabulary, self.units], {"name": "normal", "std": 1.0}
        table = ctx.param("weight", shape, init, sparse=self.sparse)
        return math.take(table, from_start(indices, self.vocabulary) if self.wrap else indices)


@register("parameter")
class Parameter(Op):
    """A learned array that is the same for every row; a constant when frozen."""

    shape: tuple[Count, ...] = Field(description="The shape of the array.")

    def forward(self, ctx: Context) -> Tensor:
        return ctx.param("value", self.shape)
