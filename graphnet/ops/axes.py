"""Reads the options that refer to axes. Specs leave out the batch, and put channels last."""

import ast
import operator
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field

from graphnet.errors import ShapeError
from graphnet.ir import Dims, Size, Tensor, describe
from graphnet.plugin import Count

T = TypeVar("T")

Integer = Annotated[int, Field(strict=True)]
Width = Annotated[Integer, Field(ge=0)]
Sizes = Count | tuple[Count, ...]
Padding = Literal["valid", "same"] | Width | tuple[Width | tuple[Width, Width], ...]

PADDING_HELP = '"valid", "same", a number, or for each axis a number or [before, after].'
SIZE_HELP = 'text with named sizes, such as "time - 1"'

_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_ARITHMETIC |= {ast.FloorDiv: operator.floordiv}


def size_from(option: int | str) -> int:
    """A number as it is, and text as a `Size`. The text is parsed, and never run."""

    def value(part: ast.expr) -> int:
        match part:
            case ast.Name(name):
                return Size.named(name)
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                size: int = _ARITHMETIC[type(sign)](value(left), value(right))
                return size
        raise SyntaxError

    try:
        return option if isinstance(option, int) else value(ast.parse(option, mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        raise ValueError(
            f"{option!r} is no size. Use names, whole numbers, +, -, * and //"
        ) from None


def _checked_size(text: str) -> str:
    size_from(text)
    return text


# A whole number that may depend on named sizes.
Extent = Integer | Annotated[str, Field(max_length=200), AfterValidator(_checked_size)]


def channels(x: Tensor) -> int:
    """The size of the last axis."""
    if not x.dims:
        raise ShapeError("its input has shape [], with no axis of features; reshape it to [1]")
    return x.dims[-1]


def positions(x: Tensor) -> Dims:
    """The sizes of the axes before the channels."""
    if len(x.dims) < 2:
        raise ShapeError(
            f"it needs an input of shape [length, channels] or [height, width, channels], "
            f"not {describe(x.dims)}"
        )
    return x.dims[:-1]


def length(x: Tensor) -> int:
    """The number of positions in a sequence."""
    if len(x.dims) != 2:
        raise ShapeError(
            f"it needs an input of shape [length, channels], not {describe(x.dims)}; put an "
            "`embedding` or a `reshape` node before it"
        )
    return x.dims[0]


def from_end(x: Tensor, axis: int) -> int:
    """`axis` as a negative number, which means the same with and without the rows."""
    rank = len(x.dims)
    if not -rank <= axis < rank:
        raise ShapeError(f"shape {describe(x.dims)} has no axis {axis}; the batch is not counted")
    return axis % rank - rank


def per_axis(x: Tensor, option: str, value: T | tuple[T, ...]) -> tuple[T, ...]:
    """An option given once, or for each axis before the channels."""
    if not isinstance(value, tuple):
        return (value,) * len(positions(x))
    return _one_for_each_axis(x, option, value)


def _one_for_each_axis(x: Tensor, option: str, values: tuple[T, ...]) -> tuple[T, ...]:
    rank = len(positions(x))
    if len(values) != rank:
        raise ShapeError(
            f"`{option}` has {len(values)} entries, but an input of shape {describe(x.dims)} "
            f"needs {rank}: one for each axis before the channels"
        )
    return values


def same_widths(sizes: Dims, span: Dims, stride: Dims) -> list[tuple[int, int]]:
    """Padding for ⌈size / stride⌉ windows, with an odd element at the end."""
    totals = [
        _same_total(size, extent, step)
        for size, extent, step in zip(sizes, span, stride, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _same_total(size: int, span: int, stride: int) -> int:
    """The total of "same" padding. It avoids `max` where it can, since `size` may be named."""
    total = (size - 1) // stride * stride + span - size
    return 0 if span == 1 else total if span >= stride else max(total, 0)


def padding_widths(x: Tensor, padding: Padding, span: Dims, stride: Dims) -> list[tuple[int, int]]:
    """(before, after) for each axis."""
    if padding == "same":
        return same_widths(positions(x), span, stride)
    if isinstance(padding, tuple):
        pairs = tuple((width, width) if isinstance(width, int) else width for width in padding)
        return list(_one_for_each_axis(x, "padding", pairs))
    width = 0 if padding == "valid" else padding
    return [(width, width)] * len(span)
