"""One node of an ONNX graph, with its operands as far as they have been translated."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
import onnx

from graphnet.errors import ModelFileError
from graphnet.onnx.reading.draft import Draft
from graphnet.onnx.views import Array, Operand, View

# Stands for the batch size in the constants that a graph computes from shapes. No size is negative.
BATCH = -1_234_567

Result: TypeAlias = Operand | Sequence[Operand]
Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[["Call"], Result]] = {}


def reads(*operators: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


def refuse(reason: str) -> NoReturn:
    raise ModelFileError(reason)


def holds_batch(operand: Operand | None) -> bool:
    return isinstance(operand, np.ndarray) and operand.dtype.kind == "i" and BATCH in operand


class Call:
    """Axes come back counted within a row, and an attribute that no rule has read is refused."""

    def __init__(
        self,
        node: onnx.NodeProto,
        operands: list[Operand | None],
        draft: Draft,
        opset: int,
        batch: int | None,
    ):
        self.node, self.operands, self.draft, self.opset = node, operands, draft, opset
        self.op = str(node.op_type)
        self.batch = batch  # where the file fixes it
        self.unread = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}

    @property
    def x(self) -> View:
        return self.varying(0)

    @property
    def given(self) -> list[Operand]:
        return [operand for operand in self.operands if operand is not None]

    def varying(self, place: int) -> View:
        if not isinstance(operand := self.operands[place], View):
            refuse(f"its input {self.node.input[place]!r} must depend on the model's input")
        return operand

    def constant(self, place: int) -> Array:
        if (array := self.optional(place)) is None:
            refuse(f"it lacks input {place}")
        return array

    def optional(self, place: int) -> Array | None:
        operand = self.operands[place] if place < len(self.operands) else None
        if isinstance(operand, View):
            refuse(f"its input {self.node.input[place]!r} must be a constant")
        return operand

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self.unread.pop(name, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else _short(value)

    def setting(self, name: str, place: int, default: Any = None) -> Any:
        """What older opsets give as an attribute, and newer ones as an input."""
        array = self.optional(place)
        if array is not None and array.ndim == 0:
            return _short(array.item())
        return self.attribute(name, default) if array is None else array.tolist()

    def require(self, name: str, *allowed: object) -> Any:
        """An attribute that is supported with some values only. The first is its default."""
        if (value := self.attribute(name, allowed[0])) not in allowed:
            refuse(f"its attribute {name} = {value!r} is not supported")
        return value

    def axis(self, number: int, rank: int | None = None) -> int:
        """`rank` is that of a row; by default, of the first input."""
        rank = len(self.x.dims) if rank is None else rank
        if not -rank - 1 <= number <= rank:
            refuse(f"there is no axis {number}")
        if number % (rank + 1) == 0:
            refuse(f"its axis {number} is the batch, and graphnet keeps rows apart")
        return number % (rank + 1) - 1

    def within_row(self, operand: Operand, rank: int) -> Operand:
        """An operand that broadcasts against rows of `rank` axes, without its batch axis."""
        if isinstance(operand, View):
            if len(operand.dims) != rank:
                refuse("its inputs differ in rank, so the batch would meet another axis")
            return operand
        if operand.ndim > rank and operand.shape[: -rank or None] != (1,):
            refuse(f"its constant of shape {list(operand.shape)} reaches into the batch axis")
        return operand.reshape(operand.shape[operand.ndim > rank :])


def _short(value: Any) -> Any:
    """A float32 as it was written, such as 1e-05 for 9.999999747378752e-06."""
    if isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return value
