"""The primitives, by family. Importing a family defines it."""

from graphnet.ir.primitives import (
    collectives,
    escapes,
    indexing,
    leaves,
    pointwise,
    products,
    reductions,
    views,
)

__all__ = [
    "collectives",
    "escapes",
    "indexing",
    "leaves",
    "pointwise",
    "products",
    "reductions",
    "views",
]
