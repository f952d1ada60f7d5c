"""Cheaper forms of the work around int8 and bfloat16 products, whose own error is the larger."""

from functools import reduce

from graphnet.ir import Tensor, apply, attributed_to, constant, is_named
from graphnet.math import clip
from graphnet.transforms.program import Program

_SMALLEST_HEAD = 24  # Below it, rounding attention's factors takes longer than it saves.
# The odd polynomial that is nearest to erf up to the limit, where it is 1. Highest power first.
_ERF_LIMIT = 2.7
_ERF_TERMS = (
    6.4531696e-6,
    -2.017543e-4,
    2.7141661e-3,
    -0.020954033,
    0.10517493,
    -0.37158775,
    1.1275893,
)


def rough_erf(x: Tensor) -> Tensor:
    """Off by at most 1.4e-4."""
    x = clip(x, -_ERF_LIMIT, _ERF_LIMIT)
    square, terms = x * x, (constant(term, x.dims, x.dtype) for term in _ERF_TERMS)
    return x * reduce(lambda total, term: apply("multiply_add", total, square, term), terms)


def rounding_attention(attention: Tensor) -> Tensor | None:
    """With leave to round its products' factors; None if its heads are too small to gain by it."""
    query, _, value, *_ = attention.operands
    if is_named(sizes := (query.dims[-1], value.dims[-1])) or min(sizes) < _SMALLEST_HEAD:
        return None
    return apply(attention.op, *attention.operands, **attention.attrs, precision="bfloat16")


def with_multiply_adds(program: Program) -> Program:
    """Joins each multiplication with the addition after it, if nothing else reads it."""
    new: dict[Tensor, Tensor] = {}

    def joined(tensor: Tensor) -> Tensor | None:
        if tensor.op != "add" or tensor.dtype != "float" or not tensor.batched:
            return None
        for term, other in tensor.operands, tensor.operands[::-1]:
            is_beside = (term.lead, term.loop) == (tensor.lead, tensor.loop)
            if term.op == "multiply" and program.uses[term] == 1 and is_beside:
                return apply("multiply_add", *new[term].operands, new[other])
        return None

    for tensor in program.tensors:
        with attributed_to(tensor.origin):
            operands = tuple(new[x] for x in tensor.operands)
            if (made := joined(tensor)) is None:
                is_same = operands == tensor.operands
                made = tensor if is_same else apply(tensor.op, *operands, **tensor.attrs)
            new[tensor] = made
    return program.mapped(new.__getitem__, new.__getitem__)
