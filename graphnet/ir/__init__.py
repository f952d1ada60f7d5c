"""The intermediate representation: symbolic tensors made by a few dozen primitives."""

from graphnet.ir import primitives
from graphnet.ir.dtypes import DType
from graphnet.ir.layout import Dims, Layout
from graphnet.ir.primitive import PRIMITIVES, Array, Kind, Primitive
from graphnet.ir.shapes import ROWS, describe
from graphnet.ir.sizes import Size, is_named
from graphnet.ir.tensor import (
    Loop,
    Operand,
    Tensor,
    TensorType,
    ancestors,
    apply,
    as_tensor,
    attributed_to,
    constant,
    elementwise,
    with_operands,
)

__all__ = [
    "PRIMITIVES",
    "ROWS",
    "Array",
    "DType",
    "Dims",
    "Kind",
    "Layout",
    "Loop",
    "Operand",
    "Primitive",
    "Size",
    "Tensor",
    "TensorType",
    "ancestors",
    "apply",
    "as_tensor",
    "attributed_to",
    "constant",
    "describe",
    "elementwise",
    "is_named",
    "primitives",
    "with_operands",
]
