"""How many inputs an op takes, read from its `forward`."""

from functools import cache
from inspect import Parameter, signature
from typing import NamedTuple

from graphnet.plugin import Op
from graphnet.text import counted


class InputCounts(NamedTuple):
    least: int
    most: int | None

    def allows(self, count: int) -> bool:
        return self.least <= count and (self.most is None or count <= self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"{self.least} or more inputs"
        most = counted(self.most, "input")
        return most if self.least == self.most else f"{self.least} to {most}"


def input_counts(op: Op) -> InputCounts:
    return _counts(type(op))


@cache
def _counts(op: type[Op]) -> InputCounts:
    parameters = signature(op.forward).parameters.values()
    named = [each for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    inputs = named[2:]  # after self and ctx
    required = sum(each.default is Parameter.empty for each in inputs)
    if any(each.kind is Parameter.VAR_POSITIONAL for each in parameters):
        return InputCounts(max(required, 1), None)
    return InputCounts(required, len(inputs))
