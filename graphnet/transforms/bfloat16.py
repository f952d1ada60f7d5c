"""Marks the products that are to round their factors to bfloat16.

It follows differentiation, so a gradient's products are judged by their own sizes. Values in
memory, sums and weights stay float32.
"""

from math import prod

from graphnet.ir import Kind, Tensor, apply
from graphnet.transforms.approximations import rough_erf, rounding_attention
from graphnet.transforms.program import Program
from graphnet.transforms.rewrite import rewrite
from graphnet.transforms.weight_products import behind_views

_LEAST_SIDE = 24  # of M, N and K. Below it, rounding the factors takes longer than it saves.
_FEWEST_CHANNELS = 16


def with_bfloat16_products(program: Program, rows: int, on_cpu: bool) -> Program:
    """`rows` is the usual size of a batch."""
    inexact: set[Tensor] = set()  # what follows from a rounded product

    def mark(tensor: Tensor) -> Tensor | None:
        if "precision" in tensor.attrs or not inexact.isdisjoint(tensor.operands):
            inexact.add(tensor)
        if "precision" in tensor.attrs or tensor.dtype != "float":
            return None
        if tensor.op == "erf" and tensor in inexact:
            return rough_erf(*tensor.operands)
        if tensor.kind is Kind.ATTENTION:
            return rounding_attention(tensor)
        if tensor.op != "contract":
            return None
        if on_cpu and any(map(_is_faster_in_floats, tensor.operands)):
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


def _is_faster_in_floats(x: Tensor) -> bool:
    """Windows of few channels are slow to pack."""
    x, _ = behind_views(x, ["reshape"])
    return x.op == "windows" and bool(x.dims[-1] * x.attrs["size"][-1] < _FEWEST_CHANNELS)
