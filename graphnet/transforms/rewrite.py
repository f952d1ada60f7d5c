"""Rebuilds a program through local rules, computing nothing twice."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from graphnet.ir import Tensor, apply, attributed_to
from graphnet.transforms.program import Program

# Gives an equal tensor, built from the same operands or their ancestors, or None for no change.
Rule = Callable[[Tensor], Tensor | None]


def rewrite(program: Program, rules: Sequence[Rule]) -> Program:
    rewritten: dict[Tensor, Tensor] = {}
    by_definition: dict[Hashable, Tensor] = {}

    def visit(tensor: Tensor) -> Tensor:
        """Recurses only into the few tensors that a rule has just made."""
        if tensor not in rewritten:
            operands = tuple(map(visit, tensor.operands))
            definition = (tensor.op, operands, _hashable(tensor.attrs))
            if definition not in by_definition:
                is_same = operands == tensor.operands
                rebuilt = tensor if is_same else apply(tensor.op, *operands, **tensor.attrs)
                by_definition[definition] = improved(rebuilt)
            result = by_definition[definition]
            rewritten[tensor] = rewritten[result] = result
        return rewritten[tensor]

    def improved(tensor: Tensor) -> Tensor:
        for rule in rules:
            if (better := rule(tensor)) is not None:
                return visit(better)
        return tensor

    for tensor in program.tensors:
        with attributed_to(tensor.origin):
            visit(tensor)
    return program.mapped(visit, visit)


def _hashable(attrs: Mapping[str, Any]) -> Hashable:
    return tuple(sorted(attrs.items()))
