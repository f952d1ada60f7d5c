"""Learned embeddings of a table's columns. Each gives a flat row, which a dense layer can read."""

from abc import abstractmethod
from itertools import accumulate
from math import tau

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Dims, Tensor, describe
from graphnet.ops.axes import channels
from graphnet.plugin import Context, Count, Initializer, Op, register

_SLOPE = {"name": "normal", "std": 0.5}
_AMPLITUDE = {"name": "normal", "std": 0.7}
_GAIN_RATE = 4  # A column's gain moves faster than the weights, so useless columns fade early.
_RISE_RATE = 1 / 3  # A bin holds few rows, so it learns more slowly than the weights.


@register("graded_normal")
class GradedNormal(Initializer):
    """Normal, with a deviation that grows along an axis from std / spread to std · spread."""

    std: float = Field(1.0, gt=0, description="The deviation in the middle.")
    spread: float = Field(3.0, gt=0, description="Its factor at either end.")
    axis: int = Field(0, description="The axis along which it grows.")

    def sample(self, rng: np.random.Generator, shape: Dims) -> NDArray[np.float64]:
        values = rng.normal(0, self.std, shape)
        if (size := shape[self.axis]) > 1:
            np.moveaxis(values, self.axis, -1)[...] *= self.spread ** np.linspace(-1, 1, size)
        return values


class NumberEmbedding(Op):
    """Turns each number into `units` values, each a line plus a curve, and 0 where it is 0.

    Every entry of a row has its own arrays, so each member of an ensemble does. A one-hot
    category thus gets a learned vector for each of its values. The columns stay innermost in the
    result, which lets the generated loops run along them.
    """

    units: Count = Field(4, description="The values for each number.")
    limit: float = Field(
        4.0, gt=0, description="The line and cosines read x / √(1 + (x / limit)²)."
    )

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        leading, columns = x.dims[:-1], channels(x)
        x, shape = x[..., None, :], (*leading, self.units, columns)
        embedded = self.squashed(x) * ctx.param("slope", shape, _SLOPE) + self.curve(ctx, x, shape)
        gain = ctx.param("gain", (*leading, 1, columns), 0.0, is_weight=False)
        return (embedded * (1 + _GAIN_RATE * gain)).with_dims((*leading, self.units * columns))

    def squashed(self, x: Tensor) -> Tensor:
        """x with its tails drawn in, so that it stays within the limit."""
        ratio = math.clip(x / self.limit, -1e9, 1e9)  # so that its square cannot overflow
        return self.limit * ratio / math.sqrt(1 + ratio * ratio)

    @abstractmethod
    def curve(self, ctx: Context, x: Tensor, shape: Dims) -> Tensor:
        """What is added to the line, in `shape`."""


@register("periodic_embedding")
class PeriodicEmbedding(NumberEmbedding):
    """For each number and unit: slope · x + a sum of learned cosines, less their sum at 0."""

    waves: Count = Field(2, description="The cosines in each unit's sum.")
    frequency: float = Field(0.3, gt=0, description="The typical frequency at first.")
    spread: float = Field(3.0, gt=0, description="Its factor for the last member of an ensemble.")

    def curve(self, ctx: Context, x: Tensor, shape: Dims) -> Tensor:
        shape = (self.waves, *shape)
        amplitude = ctx.param("amplitude", shape, _AMPLITUDE)
        # Some members of an ensemble start smooth and others fine, so they err in different ways.
        graded = {"name": "graded_normal", "std": self.frequency, "spread": self.spread, "axis": 1}
        frequency = ctx.param("frequency", shape, graded)
        phase = ctx.param("phase", shape, {"name": "uniform", "low": -0.5, "high": 0.5})
        angle = phase * tau
        waves = amplitude * (
            math.cos(self.squashed(x) * (frequency * tau) + angle) - math.cos(angle)
        )
        return waves.sum(-len(shape))


@register("piecewise_embedding")
class PiecewiseEmbedding(NumberEmbedding):
    """For each number and unit: slope · x + a multiple of a curve that is straight in each bin."""

    bins: Count = Field(32, description="They are equal, until the pass `quantile_bins` has run.")

    def curve(self, ctx: Context, x: Tensor, shape: Dims) -> Tensor:
        equal = np.linspace(-self.limit, self.limit, self.bins + 1)[:, None].repeat(shape[-1], 1)
        edges = ctx.state("edges", equal.shape, equal)
        edges = edges.with_dims((self.bins + 1, *[1] * (len(shape) - 1), shape[-1]))
        starts, widths = edges[:-1], edges[1:] - edges[:-1]
        slopes = math.where(widths > 0, 1 / math.maximum(widths, 1e-30), 0)
        filled = math.clip((x - starts) * slopes, 0, 1) - math.clip(-starts * slopes, 0, 1)
        # The units share one curve, which makes many bins cheap.
        rises = ctx.param("rise", (self.bins, *shape[:-2], 1, shape[-1]), 0.0) * _RISE_RATE
        direction = ctx.param("direction", shape, {"name": "normal", "std": 1.0})
        return (filled * rises).sum(-len(shape) - 1) * direction


@register("mixed_embedding")
class MixedEmbedding(PeriodicEmbedding, PiecewiseEmbedding):
    """For each number and unit: slope · x + the periodic curve + the piecewise linear one."""

    waves: Count = Field(1, description="The cosines in each unit's sum.")

    def curve(self, ctx: Context, x: Tensor, shape: Dims) -> Tensor:
        periodic = PeriodicEmbedding.curve(self, ctx, x, shape)
        return periodic + PiecewiseEmbedding.curve(self, ctx, x, shape)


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
