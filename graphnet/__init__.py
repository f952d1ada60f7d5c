"""graphnet: a compiler for neural networks."""

from graphnet import math, ops, optimizers
from graphnet.errors import (
    BackendError,
    DataError,
    DivergedError,
    GraphnetError,
    ModelFileError,
    PluginError,
    ShapeError,
    SpecError,
)
from graphnet.ir import ROWS, Tensor
from graphnet.plugin import (
    ArrayOp,
    Context,
    Count,
    Criterion,
    Initializer,
    Loss,
    Op,
    Optimizer,
    Pass,
    UpdateContext,
    lookup,
    register,
)

__all__ = [
    "ROWS",
    "ArrayOp",
    "BackendError",
    "Context",
    "Count",
    "Criterion",
    "DataError",
    "DivergedError",
    "GraphnetError",
    "Initializer",
    "Loss",
    "ModelFileError",
    "Op",
    "Optimizer",
    "Pass",
    "PluginError",
    "ShapeError",
    "SpecError",
    "Tensor",
    "UpdateContext",
    "lookup",
    "math",
    "ops",
    "optimizers",
    "register",
]
