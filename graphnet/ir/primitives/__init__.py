"""The primitives, by family. Importing a family defines it."""

from graphnet.ir.primitives import (
    buffers,
    collectives,
    escapes,
    indexing,
    leaves,
    loops,
    pointwise,
    products,
    reductions,
    views,
)

__all__ = [
    "buffers",
    "collectives",
    "escapes",
    "indexing",
    "leaves",
    "loops",
    "pointwise",
    "products",
    "reductions",
    "views",
]
