"""A block's parameters in its nodes' options: "$units", or arithmetic such as "$index + 1"."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from graphnet.errors import SpecError, suggest
from graphnet.spec.messages import shown

PLACEHOLDER = re.compile(r"\$([A-Za-z_]\w*)")

_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_LONGEST_FORMULA = 200
_LARGEST_RESULT = 2**63


def has_placeholder(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(has_placeholder, value.values()))
    if isinstance(value, list | tuple):
        return any(map(has_placeholder, value))
    return isinstance(value, str) and PLACEHOLDER.search(value) is not None


def substitute(value: Any, parameters: Mapping[str, Any]) -> Any:
    """`value` with every placeholder in it filled in."""
    if isinstance(value, dict):
        return {key: substitute(item, parameters) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [substitute(item, parameters) for item in value]
    if not has_placeholder(value):
        return value
    for name in PLACEHOLDER.findall(value):
        if name not in parameters:
            advice = suggest(name, parameters) if parameters else "Only blocks have parameters."
            raise SpecError(f"unknown parameter {name!r}. {advice}")
    if whole := PLACEHOLDER.fullmatch(value):
        return parameters[whole[1]]
    return _calculate(value, parameters)


def _calculate(formula: str, parameters: Mapping[str, Any]) -> float:
    if len(formula) > _LONGEST_FORMULA:
        raise SpecError(f"{shown(formula)} is over {_LONGEST_FORMULA} characters long.")
    numbers = PLACEHOLDER.sub(lambda match: f"({parameters[match[1]]!r})", formula).strip()
    try:
        if len(numbers) <= _LONGEST_FORMULA:
            result = _evaluate(ast.parse(numbers, mode="eval").body)
            if abs(result) < _LARGEST_RESULT:
                return int(result) if result == int(result) else result
    except (SyntaxError, ValueError, ArithmeticError):
        pass
    raise SpecError(
        f"cannot work out {shown(formula)}, which here is {shown(numbers)}. "
        "A formula holds numbers, parameters, brackets and + - * / // %."
    )


def _evaluate(expression: ast.expr) -> float:
    match expression:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
    raise ValueError("not arithmetic")
