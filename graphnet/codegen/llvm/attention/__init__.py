"""Fused attention, after FlashAttention: blocks of scores that never leave the cache.

A block of queries lies across the lanes, so the softmax needs no reduction within a vector, and a
head may have any size. A panel is such a block of values for each key, or for each element of a
head. Both directions visit the same blocks, and the reverse one computes their scores again.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphnet.codegen.llvm.attention.blocks import BLOCK, PITCH, padded
from graphnet.codegen.llvm.attention.directions import Forward, Reverse
from graphnet.codegen.llvm.kernel import KernelBuilder, Setting
from graphnet.codegen.llvm.target import Target
from graphnet.schedule.attention import AttentionNest


def rounds_attention(target: Target, real: np.dtype[Any]) -> bool:
    """Whether the attentions that allow it take their products in bfloat16."""
    return target.gains_by_bfloat16 and real == np.float32


@dataclass(frozen=True)
class Attention:
    nest: AttentionNest

    def scratch_size(self, keys: int) -> int:
        """The floats of scratch for the panels, and for one head's keys, values and gradients."""
        pitches = padded(self.nest.size) + padded(self.nest.value_size)
        return BLOCK * (5 * BLOCK + 6 * pitches + PITCH) + 2 * padded(keys) * pitches

    def generate(self, setting: Setting) -> KernelBuilder:
        is_reverse = "gradient" in dict(self.nest.tensors)
        return (Reverse if is_reverse else Forward)(self.nest, setting).generate()
