"""One node of an ONNX graph, with its operands as far as they have been translated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

from graphnet.onnx.reading.builder import SpecBuilder, refuse, shortest, type_of
from graphnet.onnx.views import Array, Operand, View, dims_of

Value: TypeAlias = Operand | list[Operand]  # A list is one of ONNX's sequences.
Result: TypeAlias = Value | tuple[Value, ...]
Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[["Call"], Result]] = {}


def reads(*operators: str) -> Callable[[Rule], Rule]:
    """A decorator that registers a function as the rule for these ONNX operators."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


@dataclass
class Call:
    """One ONNX node with its operands. An attribute that its rule does not read is refused."""

    node: onnx.NodeProto
    operands: list[Any]  # a value for each input, or None where it is left out
    trainable: list[bool]  # for each, whether it is a constant that was learned
    builder: SpecBuilder
    opset: int
    batch: int  # the size of the batch, which may be named

    def __post_init__(self) -> None:
        self.op = str(self.node.op_type)
        self.unread = {a.name: onnx.helper.get_attribute_value(a) for a in self.node.attribute}

    @property
    def x(self) -> View:
        """The first operand, as a view."""
        return self.view(0)

    @property
    def given(self) -> list[Operand]:
        """The operands that are not left out."""
        return [operand for operand in self.operands if operand is not None]

    @property
    def dtype(self) -> np.dtype[Any]:
        return type_of(self.operands[0])

    def has(self, place: int) -> bool:
        return place < len(self.operands) and self.operands[place] is not None

    def view(self, place: int) -> View:
        return self.builder.view(self.operands[place], self.trainable[place])

    def views(self) -> list[View]:
        return [self.view(place) for place in range(len(self.operands)) if self.has(place)]

    def constant(self, place: int) -> Array:
        if (array := self.optional(place)) is None:
            refuse(f"it lacks input {place}")
        return array

    def optional(self, place: int) -> Array | None:
        """The operand at `place`, which must be a constant, or None if it is left out."""
        operand = self.operands[place] if self.has(place) else None
        if operand is not None and not isinstance(operand, np.ndarray):
            refuse(f"its input {self.node.input[place]!r} must be a constant")
        return operand

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value, which then counts as read. Each can be read only once."""
        return _plain(self.unread.pop(name, default)) if name in self.unread else default

    def setting(self, name: str, place: int, default: Any = None) -> Any:
        """A list of numbers that older opsets give as an attribute, and newer ones as an input."""
        array = self.optional(place)
        return self.attribute(name, default) if array is None else list(map(shortest, array.flat))

    def scalar(self, name: str, place: int, default: Any = None) -> Any:
        """As `setting`, for one number."""
        numbers = self.setting(name, place, default)
        if isinstance(numbers, list) and len(numbers) != 1:
            refuse(f"its {name} must be one number")
        return numbers[0] if isinstance(numbers, list) else numbers

    def require(self, name: str, *allowed: object) -> Any:
        """Reads an attribute that must be one of `allowed`. The first is its default."""
        if (value := self.attribute(name, allowed[0])) not in allowed:
            refuse(f"its attribute {name} = {value!r} is not supported")
        return value

    def axis(self, number: int, rank: int | None = None) -> int:
        """An axis as a number from 0. By default, `rank` is that of the first input."""
        rank = len(dims_of(self.operands[0])) if rank is None else rank
        if not -rank <= number < rank:
            refuse(f"there is no axis {number}")
        return number % rank

    def axes(self, numbers: Sequence[int], rank: int | None = None) -> list[int]:
        return [self.axis(number, rank) for number in numbers]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return shortest(np.float32(value)) if isinstance(value, float) else value
