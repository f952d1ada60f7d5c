"""The primitives, by family. Importing a family adds it to `PRIMITIVES`."""

from graphnet.ir.primitives import (  # noqa: F401
    attention,
    buffers,
    host,
    indexing,
    leaves,
    loops,
    pointwise,
    products,
    reductions,
    views,
)
