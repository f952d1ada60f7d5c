"""Multi-head attention, with rotary or learned positions."""

from typing import Literal

import numpy as np
from pydantic import Field

from graphnet import math
from graphnet.errors import ShapeError
from graphnet.ir import Tensor, describe, is_named
from graphnet.ops.axes import channels, length
from graphnet.plugin import Context, Count, Op, register


@register("attention")
class Attention(Op):
    """Multi-head attention over [length, channels], with its four projections.

    One input attends to itself. A second gives the keys and values.
    """

    heads: Count = Field(description="The number of heads.")
    head_size: Count | None = Field(None, description="The size of one; default: width / heads.")
    kv_heads: Count | None = Field(
        None, description="Heads of keys and values, each shared by a group; default: `heads`."
    )
    causal: bool = Field(False, description="Whether a position sees no later one.")
    rotary: bool = Field(False, description="Whether queries and keys turn with their position.")
    rotary_base: float = Field(10000.0, gt=0, description="The base of the rotary frequencies.")
    dropout: float = Field(
        0.0, ge=0, lt=1, description="In training, the chance that an attention weight is zeroed."
    )
    bias: bool = Field(True, description="Whether each projection adds a learned vector.")
    scale: float | None = Field(None, description="Multiplies the scores; default: 1 / √head_size.")
    masked: Literal["keep", "add"] | None = Field(
        None,
        description="Makes the last input a mask, which keeps the keys where it is not 0, or is "
        "added to the scores.",
    )

    def forward(
        self, ctx: Context, x: Tensor, second: Tensor | None = None, third: Tensor | None = None
    ) -> Tensor:
        source, mask = self._source_and_mask(x, second, third)
        size = self._head_size(x)
        kv_heads = self.kv_heads or self.heads
        if self.heads % kv_heads:
            raise ShapeError(f"`kv_heads` is {kv_heads}, which must divide the {self.heads} heads")

        def in_heads(name: str, values: Tensor, heads: int) -> Tensor:
            projected = self._projected(ctx, name, values, heads * size)
            return projected.with_dims((length(values), heads, size))

        query = in_heads("query", x, self.heads)
        key, value = in_heads("key", source, kv_heads), in_heads("value", source, kv_heads)
        if self.rotary:
            query, key = self._rotated(query), self._rotated(key)
        noise = ctx.uniform(query.with_rows().shape[:-1]) if ctx.training and self.dropout else None
        mixed = math.attention(
            query, key, value, mask, self.causal, self.scale, dropout=self.dropout, noise=noise
        )
        joined = mixed.with_dims((length(x), self.heads * size))
        return self._projected(ctx, "output", joined, channels(x))

    def _source_and_mask(
        self, x: Tensor, second: Tensor | None, third: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if self.masked is None:
            if third is not None:
                raise ShapeError('a third input is a mask, so set `masked` to "keep" or "add"')
            return (x if second is None else second), None
        if second is None:
            raise ShapeError("with `masked`, it needs the mask as its last input")
        source, mask = (x, second) if third is None else (second, third)
        return source, mask.astype(bool if self.masked == "keep" else float)

    def _head_size(self, x: Tensor) -> int:
        length(x)
        if self.head_size is None and channels(x) % self.heads:
            raise ShapeError(
                f"`heads` is {self.heads}, which does not divide the width of {channels(x)}; "
                "change either, or state `head_size`"
            )
        return self.head_size or channels(x) // self.heads

    def _projected(self, ctx: Context, name: str, x: Tensor, units: int) -> Tensor:
        y = x @ ctx.param(name, [channels(x), units], "glorot")
        return y + ctx.param(f"{name}_bias", [units], 0.0, is_weight=False) if self.bias else y

    def _rotated(self, x: Tensor) -> Tensor:
        """Applies rotary positions. Element i of each half of a head forms one rotated pair."""
        time, heads, size = x.dims
        if size % 2:
            raise ShapeError(f"`rotary` needs heads of an even size, not {size}")
        frequencies = self.rotary_base ** (-np.arange(0, size, 2) / size)
        angles = math.arange(time)[:, None, None, None] * np.stack([-frequencies, frequencies])
        halves = x.with_dims((time, heads, 2, size // 2))
        turned = halves * math.cos(angles) + halves[..., ::-1, :] * math.sin(angles)
        return turned.with_dims(x.dims)


@register("dot_product_attention")
class DotProductAttention(Op):
    """Attention with no projections, of queries, keys and values that are [length, heads, size]."""

    causal: bool = Field(False, description="Whether a position sees no later one.")
    scale: float | None = Field(None, description="Multiplies the scores; default: 1 / √size.")
    masked: Literal["keep", "add"] | None = Field(
        None, description="What a fourth input does, as for `attention`."
    )

    def forward(
        self, ctx: Context, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        if (mask is None) != (self.masked is None):
            raise ShapeError('a fourth input is a mask, and goes with `masked`: "keep" or "add"')
        mask = None if mask is None else mask.astype(bool if self.masked == "keep" else float)
        return math.attention(query, key, value, mask, self.causal, self.scale)


@register("position_embedding")
class PositionEmbedding(Op):
    """Adds a learned vector to each position of [length, channels]."""

    max_length: Count = Field(description="The number of vectors. A longer row is refused.")

    def forward(self, ctx: Context, x: Tensor) -> Tensor:
        time = length(x)
        if not is_named([time]) and time > self.max_length:
            raise ShapeError(f"`max_length` is {self.max_length}, too few for {describe(x.dims)}")
        table = ctx.param("weight", [self.max_length, channels(x)], {"name": "normal", "std": 1.0})
        return x + table[:time]
