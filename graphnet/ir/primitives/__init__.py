"""The primitives, by family. Importing a family defines it."""

from graphnet.ir.primitives import (
    attention,
    buffers,
    collectives,
    escapes,
    indexing,
    leaves,
    loops,
    pointwise,
    products,
    quantization,
    reductions,
    views,
)

__all__ = [
    "attention",
    "buffers",
    "collectives",
    "escapes",
    "indexing",
    "leaves",
    "loops",
    "pointwise",
    "products",
    "quantization",
    "reductions",
    "views",
]
