"""The primitives, by family. Importing a family defines it."""

from graphnet.ir.primitives import (
    escapes,
    indexing,
    leaves,
    pointwise,
    products,
    reductions,
    views,
)

__all__ = ["escapes", "indexing", "leaves", "pointwise", "products", "reductions", "views"]
