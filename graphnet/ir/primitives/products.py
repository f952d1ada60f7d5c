"""`contract`, the only product primitive. It sums products over named axes, as `einsum` does."""

from math import prod
from typing import Any

from graphnet.errors import ShapeError
from graphnet.ir.dtypes import DType, bfloat16_bits, bfloat16_values
from graphnet.ir.layout import Dims
from graphnet.ir.primitive import Array, Kind, define
from graphnet.ir.primitives.reductions import summing_type
from graphnet.ir.shapes import describe
from graphnet.ir.tensor import Tensor, apply

# The axes of the left operand, the right operand and the result, with one letter for each axis.
Letters = tuple[str, str, str]

_ROW = "Z"


def _shape(left: Dims, right: Dims, axes: Letters, **_: object) -> Dims:
    letters = "".join(axes)
    is_repeated = any(len(set(side)) < len(side) for side in axes)
    if is_repeated or any(letters.count(c) < 2 or not "a" <= c <= "z" for c in letters):
        raise ShapeError(f"each axis needs a lowercase letter that is in two of {axes}, once each")
    sizes = dict(zip(axes[0] + axes[1], left + right, strict=False))
    if any(tuple(map(sizes.get, axes[side])) != dims for side, dims in enumerate((left, right))):
        raise ShapeError(f"cannot multiply {describe(left)} by {describe(right)}")
    return tuple(sizes[letter] for letter in axes[2])


def term_count(product: Tensor) -> int:
    """The number of multiply-adds that a product takes for one row."""
    (left, right), (left_axes, right_axes, _) = product.operands, product.attrs["axes"]
    return prod(dict(zip(left_axes + right_axes, left.dims + right.dims, strict=True)).values())


def precision_of(product: Tensor) -> str:
    """The type in which a product takes its factors: "float", "bfloat16" or "int8"."""
    return "int8" if product.dtype == "int32" else str(product.attrs.get("precision", "float"))


def _dtype(left: DType, right: DType) -> DType:
    return "int32" if right == "int8" else left


def _contract(
    xp: Any, left: Array, right: Array, axes: Letters, over_rows: bool, precision: str = "float"
) -> Array:
    if precision == "bfloat16":
        left, right = (bfloat16_values(xp, bfloat16_bits(xp, x)) for x in (left, right))
    if right.dtype.kind != "f":  # float64 holds these sums exactly, and has a fast product.
        left, right = left.astype("float64"), right.astype("float64")
    terms = prod(n for c, n in zip(axes[0], left.shape[1:], strict=True) if c not in axes[2])
    dtype = summing_type(left, terms * (len(left) if over_rows else 1))
    left, right = left.astype(dtype, copy=False), right.astype(dtype, copy=False)
    if over_rows:
        rule = f"{_ROW}{axes[0]},{_ROW}{axes[1]}->{axes[2]}"
        return xp.einsum(rule, left, right, optimize=True)[None]
    if len(right) == 1:
        left, right, axes = right, left, (axes[1], axes[0], axes[2])
    # If one side is the same for all rows, they all go through one matrix product.
    left, row = (left[0], "") if len(left) == 1 else (left, _ROW)
    rule = f"{row}{axes[0]},{_ROW}{axes[1]}->{_ROW}{axes[2]}"
    return xp.einsum(rule, left, right, optimize=True)


def _derivative(g: Tensor, y: Tensor, a: Tensor, b: Tensor, axes: Letters, **_: bool) -> Any:
    left, right, result = axes
    return [
        apply("contract", g, b, axes=(result, right, left), over_rows=False),
        apply("contract", a, g, axes=(left, result, right), over_rows=False),
    ]


# Only simplification, which follows differentiation, sets `over_rows`. The factors are floats, or
# uint8 and int8. With the attribute `precision="bfloat16"`, floats are first rounded to that.
define(
    "contract", Kind.PRODUCT, shape=_shape, dtype=_dtype, compute=_contract, derivative=_derivative
)
