"""The intermediate representation: symbolic tensors made by a few dozen primitives."""

from graphnet.ir import primitives
from graphnet.ir.layout import Dims, Layout
from graphnet.ir.primitive import PRIMITIVES, Array, Kind, Primitive
from graphnet.ir.shapes import ROWS, describe
from graphnet.ir.tensor import (
    Operand,
    Tensor,
    ancestors,
    apply,
    as_tensor,
    attributed_to,
    constant,
    elementwise,
)

__all__ = [
    "PRIMITIVES",
    "ROWS",
    "Array",
    "Dims",
    "Kind",
    "Layout",
    "Operand",
    "Primitive",
    "Tensor",
    "ancestors",
    "apply",
    "as_tensor",
    "attributed_to",
    "constant",
    "describe",
    "elementwise",
    "primitives",
]
