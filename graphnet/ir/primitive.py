"""The record that defines a primitive, and the table of them all.

Primitives describe what happens to one row. Their attributes never count the row axis, so the
same primitive serves a batch and a weight, and no op can move or mix rows by accident. Only
`repeat`, and a reduction or product with `over_rows`, change whether a tensor has rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

from graphnet.ir.dtypes import DType
from graphnet.ir.layout import Dims, Layout

Array: TypeAlias = Any  # of NumPy or CuPy


class Kind(Enum):
    """How a primitive moves data. Fusion needs to know nothing else about it."""

    BUFFER = auto()  # a leaf held in memory
    GENERATED = auto()  # a leaf computed from its index and the run-time values
    ELEMENTWISE = auto()
    VIEW = auto()  # reads its operand through other strides
    SPREAD = auto()  # the transpose of a view: adds its operand into zeros through strides
    REDUCE = auto()
    PRODUCT = auto()
    GATHER = auto()
    SCATTER = auto()
    ATTENTION = auto()  # has a kernel of its own, or else is decomposed
    HOST = auto()  # calls Python
    LOOP = auto()  # a part of `scan`, which becomes views and writes before fusion


@dataclass(frozen=True, eq=False)
class Primitive:
    """A primitive's name and rules. Each rule but `dtype` gets the attributes as keywords."""

    name: str
    kind: Kind
    # (*operand dims) -> the result's dims
    shape: Callable[..., Dims]
    # (*operand dtypes) -> the result's. By default the attribute `dtype`, or the first operand's.
    dtype: Callable[..., DType] | None = None
    # (array module, *arrays) -> array. Every array has a leading axis: the rows, or else 1.
    # A generated leaf is given the run-time parameters in place of arrays.
    compute: Callable[..., Array] | None = None
    # (cotangent, result, *operands) -> a cotangent or None for each operand. One may have rows
    # where its operand has none; differentiation sums them.
    derivative: Callable[..., Sequence[Any]] | None = None
    # A view: (the operand's layout) -> the result's, or None if strides cannot express it.
    # A spread or reduction: (the operand's dims) -> where each element lands in the result.
    layout: Callable[..., Layout | None] | None = None


PRIMITIVES: dict[str, Primitive] = {}


def define(
    name: str, kind: Kind, shape: Callable[..., Dims], **rules: Callable[..., Any] | None
) -> None:
    """Adds a primitive to `PRIMITIVES`. `rules` are the other fields of `Primitive`."""
    PRIMITIVES[name] = Primitive(name, kind, shape, **rules)
