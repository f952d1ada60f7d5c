"""Marks the products that are to round their factors to bfloat16.

It follows differentiation, so a gradient's products are judged by their own sizes. Values in
memory, sums and weights stay float32.
"""

from math import prod

from graphnet.ir import Tensor, apply
from graphnet.transforms.program import Program
from graphnet.transforms.rewrite import rewrite
from graphnet.transforms.weight_products import behind_views

_LEAST_SIDE = 24  # of M, N and K. Below it, rounding the factors takes longer than it saves.
_LEAST_WINOGRAD_CHANNELS = 16


def with_bfloat16_products(program: Program, rows: int, has_winograd: bool) -> Program:
    """`rows` is the usual size of a batch."""

    def mark(tensor: Tensor) -> Tensor | None:
        if tensor.op != "contract" or "precision" in tensor.attrs or tensor.dtype != "float":
            return None
        if has_winograd and any(map(_suits_winograd, tensor.operands)):
            return None
        m, n, k = _sizes(tensor, rows)
        # Fixed weights are rounded once, and then half as many bytes stream from memory.
        if min(n, k) < _LEAST_SIDE or (m < _LEAST_SIDE and not program.fixes_arrays):
            return None
        return apply("contract", *tensor.operands, **tensor.attrs, precision="bfloat16")

    return rewrite(program, [mark])


def _sizes(product: Tensor, rows: int) -> tuple[int, int, int]:
    """M, N and K. M has the rows, unless those are summed."""
    (left, right, result), (a, b) = product.attrs["axes"], product.operands
    sizes = dict(zip(left + right, a.dims + b.dims, strict=True))
    m, n = (
        prod(sizes[c] for c in own if c not in other)
        for own, other in [(left, right), (right, left)]
    )
    k = prod(sizes[c] for c in left if c not in result)
    if any(x.lead not in (None, "rows") for x in (a, b)):
        rows *= _LEAST_SIDE  # They count tokens.
    if product.attrs["over_rows"]:
        return m, n, k * rows
    if a.batched == b.batched:
        return m, n, k
    return (m * rows, n, k) if a.batched else (n * rows, m, k)


def _suits_winograd(x: Tensor) -> bool:
    """That kernel saves more than bfloat16 would, and would magnify its rounding errors."""
    x, _ = behind_views(x, ["reshape"])
    if x.op != "windows" or x.dims[-1] < _LEAST_WINOGRAD_CHANNELS:
        return False
    return [x.attrs[key] for key in ("size", "stride", "dilation")] == [(3, 3), (1, 1), (1, 1)]
