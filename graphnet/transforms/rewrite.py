"""Rebuilds a program by local rules, and merges common subexpressions on the way."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from graphnet.ir import Tensor, attributed_to, with_operands
from graphnet.transforms.program import Program

# Returns an equal tensor, built from the same operands or their ancestors, or None for no change.
Rule = Callable[[Tensor], Tensor | None]


def rewrite(program: Program, rules: Sequence[Rule]) -> Program:
    """Applies the first rule that fits to each tensor, and to its result, until none fits."""
    rewritten: dict[Tensor, Tensor] = {}
    by_definition: dict[Hashable, Tensor] = {}

    def visit(tensor: Tensor) -> Tensor:
        """Operands are visited first, so this recurses only into tensors that a rule has made."""
        if tensor not in rewritten:
            operands = tuple(map(visit, tensor.operands))
            definition = (tensor.op, operands, _hashable(tensor.attrs))
            if definition not in by_definition:
                by_definition[definition] = improved(with_operands(tensor, operands))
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
