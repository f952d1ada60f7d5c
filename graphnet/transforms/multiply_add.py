"""Joins multiplications with the additions after them, which halves an int8 product's epilogue.

The joined form rounds once where it can, so a float model, whose kernels must agree in every bit,
never gets it.
"""

from graphnet.ir import Tensor, apply, attributed_to
from graphnet.transforms.program import Program


def with_multiply_adds(program: Program) -> Program:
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
