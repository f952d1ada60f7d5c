"""Learned embeddings of a table's columns. Each gives a flat row, which a dense layer can read."""

from abc import abstractmethod
from itertools import accumulate
from math import tau

import numpy as np
from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Dims, Tensor, describe
from graphnet.ops.axes import channels
from graphnet.plugin import Context, Count, Op, register

_SLOPE = {"name": "normal", "std": 0.5}


class NumberEmbedding(Op):
    """Turns each number into `units` values, each a line plus a curve, and 0 where it is 0.

    Every entry of a row has its own arrays, so each member of an ensemble does. A one-hot
    category thus gets a learned vector for each of its values. The columns stay innermost in the
    result, which lets the generated loops run along them.
    """

    units: Count = Field(4, description="The values for each number.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        leading, columns = x.dims[:-1], channels(x)
        x, shape = x[..., None, :], (*leading, self.units, columns)
        embedded = x * ctx.param("slope", shape, _SLOPE) + self.curve(ctx, x, shape)
        return embedded.with_dims((*leading, self.units * columns))

    @abstractmethod
    def curve(self, ctx: Context, x: Tensor, shape: Dims) -> Tensor:
        """What is added to the line, in `shape`."""


@register("periodic_embedding")
class PeriodicEmbedding(NumberEmbedding):
    """For each number and unit: slope · x + a sum of learned cosines, less their sum at 0."""

    waves: Count = Field(2, description="The cosines in each unit's sum.")
    frequency: float = Field(0.3, gt=0, description="The deviation of the first frequencies.")

    def curve(self, ctx: Context, x: Tensor, shape: Dims) -> Tensor:
        shape = (self.waves, *shape)
        amplitude = ctx.param("amplitude", shape, {"name": "normal", "std": self.waves**-0.5})
        frequency = ctx.param("frequency", shape, {"name": "normal", "std": self.frequency})
        phase = ctx.param("phase", shape, {"name": "uniform", "low": -0.5, "high": 0.5})
        angle = phase * tau
        waves = amplitude * (math.cos(x * (frequency * tau) + angle) - math.cos(angle))
        return waves.sum(-len(shape))


@register("piecewise_embedding")
class PiecewiseEmbedding(NumberEmbedding):
    """For each number and unit: slope · x + a learned function that is linear within each bin."""

    bins: Count = Field(16, description="The number of bins, all of one width.")
    limit: float = Field(3.0, gt=0, description="The bins reach from −limit to limit.")

    def curve(self, ctx: Context, x: Tensor, shape: Dims) -> Tensor:
        width = 2 * self.limit / self.bins
        starts = (np.arange(self.bins) * width - self.limit).reshape(-1, *[1] * len(shape))
        filled = math.clip((x - starts) / width, 0, 1) - np.clip(-starts / width, 0, 1)
        return (filled * ctx.param("rise", (self.bins, *shape), 0.0)).sum(-len(shape) - 1)


@register("category_embedding")
class CategoryEmbedding(Op):
    """Replaces each column's category number by a learned vector, and joins the vectors."""

    categories: tuple[Count, ...] = Field(
        min_length=1, description="For each column, how many values it has, numbered from 0."
    )
    units: Count = Field(4, description="The length of each vector.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        if x.dims != (columns := len(self.categories),):
            raise ShapeError(
                f"`categories` has {columns} entries, so it needs an input of shape "
                f"[{columns}], not {describe(x.dims)}"
            )
        for column, count in enumerate(self.categories):
            ctx.require_indices(x[..., column], count)
        *firsts, total = accumulate(self.categories, initial=0)
        table = ctx.param("weight", [total, self.units], {"name": "normal", "std": 1.0})
        vectors = math.take(table, x.astype("int32") + math.tensor(firsts).astype("int32"))
        return vectors.with_dims((columns * self.units,))
