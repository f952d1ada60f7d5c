"""Training on one row at a time, where a weight's gradient is an outer product.

The update computes it from its two factors, and the guard and clipping take its norm from theirs.
So an array as large as the weight is neither stored nor swept twice.
"""

from typing import Any

import numpy as np

from graphnet.ir import Tensor, apply
from graphnet.math import sqrt
from graphnet.transforms.program import Program
from graphnet.transforms.rewrite import rewrite


def with_outer_products(program: Program, dtype: np.dtype[Any]) -> Program:
    """A program that computes the same as `program` on batches of at most one row."""
    if dtype == np.float32:  # The factors' squares need a wider type, so as not to overflow.
        program = rewrite(program, [_factor_sum_of_squares])
    return rewrite(program, [_as_elementwise])


def _is_outer_product(x: Tensor) -> bool:
    if x.op != "contract" or not x.attrs["over_rows"] or x.loop:
        return False
    left, right, result = x.attrs["axes"]
    return len(left) + len(right) == len(result) and all(f.lead == "rows" for f in x.operands)


def _as_elementwise(product: Tensor) -> Tensor | None:
    """A product that sums nothing becomes a multiplication when it is legalized."""
    if not _is_outer_product(product):
        return None
    only_rows = (apply("sum", x, axes=(), over_rows=True) for x in product.operands)
    return apply("contract", *only_rows, **{**product.attrs, "over_rows": False})


def _factor_sum_of_squares(total: Tensor) -> Tensor | None:
    """Σ(c · a ⊗ b)² is (c · |a| · |b|)², for a constant c."""
    if total.op != "sum" or total.dims or (square := total.operands[0]).op != "multiply":
        return None
    x, other = square.operands
    if x is not other:
        return None
    scale = 1.0
    if x.op == "multiply" and x.operands[1].op == "constant":
        x, scale = x.operands[0], x.operands[1].attrs["value"]
    if not _is_outer_product(x):
        return None
    a, b = (factor.astype("float64") for factor in x.operands)
    # The norm is rounded before it is scaled, so it is infinite if any element would be.
    norm = sqrt((a * a).sum() * (b * b).sum()).astype(x.dtype) * scale
    return norm * norm
