"""The symbolic tensor, which is the IR's only node type, and the functions that build one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from math import prod
from operator import attrgetter
from typing import Any, Final, NamedTuple, NoReturn, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import ShapeError
from graphnet.ir.dtypes import FLOATS, INTEGERS, DType, arithmetic_type, as_dtype
from graphnet.ir.layout import Dims
from graphnet.ir.primitive import PRIMITIVES, Primitive
from graphnet.ir.shapes import ROWS, Axes, describe, parse_index, resolve_dims, split_axes
from graphnet.ir.sizes import Size, can_match, is_named

Operand: TypeAlias = "Tensor | float | Sequence[Any] | NDArray[Any]"

_origin: ContextVar[str] = ContextVar("origin", default="")
_serials = count()
_dims, _dtype = attrgetter("dims"), attrgetter("dtype")

_FOR_INTEGERS = {"add", "subtract", "multiply", "floor_divide", "negate", "abs", "maximum"}
_FOR_INTEGERS |= {"less", "less_equal", "equal", "where"}


class TensorType(NamedTuple):
    """All that is known about a tensor before it has values."""

    dtype: DType
    dims: Dims  # the shape of one row
    # What the leading axis counts: "rows"; or the name of a size, if the positions of all rows are
    # packed end to end; or None if there is no such axis, as in a weight.
    lead: str | None


@dataclass(frozen=True, eq=False)
class Loop:
    """Identifies one `scan`. All the tensors of its body refer to it."""

    length: int
    reverse: bool = False
    # The name of the run-time count of iterations, if that may be less than `length`.
    count: str | None = None


@final
class Tensor:
    """A symbolic array, which an op's `forward` gets and returns.

    It has a `shape` and a `dtype`, but no values: operators, methods and the functions of `gn.math`
    record what to compute. They follow NumPy, except that the first axis of a batch is always the
    rows, `gn.ROWS`, which cannot be moved, indexed or merged with another axis.

    A comparison gives a condition, which counts as 0 or 1 in arithmetic. `==` compares the tensors
    themselves, so use `gn.math.equal` for their elements.
    """

    __array_ufunc__ = None  # NumPy then leaves `array * tensor` to `__rmul__`.

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Tensor, ...],
        attrs: Mapping[str, Any],
        type: TensorType,
        loop: Loop | None = None,
    ):
        self.primitive: Final = primitive
        self.op: Final = primitive.name
        self.kind: Final = primitive.kind
        self.operands: Final = operands
        self.attrs: Final = attrs
        self.type: Final = type
        self.dtype: Final = type.dtype
        self.dims: Final = type.dims
        self.lead: Final = type.lead
        self.batched: Final = type.lead is not None
        self.shape: Final = (ROWS, *self.dims) if self.batched else self.dims  # as in NumPy
        self.loop: Final = loop  # the scan whose body it belongs to
        self.origin: Final = _origin.get()  # the spec node that it belongs to
        self.serial: Final = next(_serials)  # Sorting by this puts operands first.

    @property
    def ndim(self) -> int:
        """The number of axes, counting the rows."""
        return len(self.shape)

    @property
    def row_size(self) -> int:
        """The number of elements in one row, or in all of a tensor that has no rows."""
        return prod(self.dims)

    def __repr__(self) -> str:
        dtype = "" if self.dtype == "float" else f", {self.dtype}"
        return f"Tensor({self.op}, {describe(self.shape)}{dtype})"

    def __bool__(self) -> NoReturn:
        raise TypeError("a Tensor has no value while a graph is built; branch with gn.math.where")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a Tensor is no array; use gn.math, or subclass gn.ArrayOp")

    def __neg__(self) -> Tensor:
        return elementwise("negate", self)

    def __abs__(self) -> Tensor:
        return elementwise("abs", self)

    def __add__(self, other: Operand) -> Tensor:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise("subtract", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return elementwise("subtract", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise("multiply", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return elementwise("multiply", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise("divide", other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return _floor_divide(other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return self - self // other * other

    def __rmod__(self, other: Operand) -> Tensor:
        return elementwise("subtract", other, _floor_divide(other, self) * self)

    def __and__(self, other: Tensor) -> Tensor:
        return _broadcasting("logical_and", self.astype("bool"), other.astype("bool"))

    def __or__(self, other: Tensor) -> Tensor:
        return _broadcasting("logical_or", self.astype("bool"), other.astype("bool"))

    def __invert__(self) -> Tensor:
        return elementwise("equal", self, 0)

    def __pow__(self, exponent: Operand) -> Tensor:
        return elementwise("power", self, exponent)

    def __rpow__(self, base: Operand) -> Tensor:
        return elementwise("power", base, self)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise("less", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise("less", other, self)

    def __le__(self, other: Operand) -> Tensor:
        return elementwise("less_equal", self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return elementwise("less_equal", other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        """NumPy's `matmul` on each row, so a batch of vectors times a matrix is a dense layer."""
        right = as_tensor(other)
        if not (self.dims and right.dims):
            raise ShapeError(f"cannot multiply {describe(self.shape)} by {describe(right.shape)}")
        stack = "abcdefgh"
        left_stack, right_stack = (stack[len(stack) - len(x.dims[:-2]) :] for x in (self, right))
        m, n = "m" * (len(self.dims) > 1), "n" * (len(right.dims) > 1)
        result = f"{max(left_stack, right_stack, key=len)}{m}{n}"
        axes = (f"{left_stack}{m}k", f"{right_stack}k{n}", result)
        return product(axes, self, right)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return as_tensor(other) @ self

    def __getitem__(self, index: Any) -> Tensor:
        """Indexes by integers, slices, `...` and `None`. The rows must be taken whole."""
        starts, steps, sliced, dims = parse_index(self.shape, index)
        source = self.with_rows() if is_named(starts) else self
        return apply("slice", source, starts=starts, steps=steps, dims=sliced).with_dims(dims)

    def astype(self, dtype: object) -> Tensor:
        """Converts to `dtype`: a name such as "int32", or `float` for the model's float type.

        A float becomes an integer by rounding toward zero, and is true unless it is 0.
        """
        wanted = as_dtype(dtype) if dtype != self.dtype else self.dtype
        return self if wanted == self.dtype else apply("cast", self, dtype=wanted)

    def with_rows(self) -> Tensor:
        """Repeats a tensor that has no rows in every row. One that has rows is returned as is."""
        return self if self.batched else apply("repeat", self, batched=True)

    def with_dims(self, dims: Dims) -> Tensor:
        """Reshapes each row to `dims`."""
        return self if dims == self.dims else apply("reshape", self, dims=dims)

    def expanded(self, dims: Dims) -> Tensor:
        """Broadcasts each row to `dims`."""
        if dims == self.dims:
            return self
        if self.op == "constant" and not self.dims:
            return constant(self.attrs["value"], dims, self.dtype)
        return apply("broadcast", self, dims=dims)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """Returns the same elements in `shape`, in which one size may be -1.

        A batch must keep its rows first, as in `x.reshape(gn.ROWS, -1)`.
        """
        return self.with_dims(resolve_dims(self.shape, _flat(shape)))

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """Returns it with its axes in the given order, in which the rows must stay first.

        With no `axes`, the order of all axes but the rows is reversed.
        """
        if not axes:
            return apply("transpose", self, axes=tuple(reversed(range(len(self.dims)))))
        order = _flat(axes)
        if self.batched and order[0] not in (0, -self.ndim):
            raise ShapeError(f"the rows must stay first, and {list(order)} moves them")
        return apply("transpose", self, axes=split_axes(self.shape, order)[1])

    @property
    def T(self) -> Tensor:
        """The tensor with the order of its axes reversed, except that the rows stay first."""
        return self.transpose()

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Sums over one axis, several, or by default all of them. Axis 0 of a batch is the rows.

        `keepdims` keeps the summed axes at size 1. It never keeps the rows, since a tensor without
        rows broadcasts over them anyway.
        """
        return self._reduce("sum", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The largest element along `axis`, or NaN if there is one. Arguments are as for `sum`."""
        return self._reduce("max", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The least element along `axis`, or NaN if there is one. Arguments are as for `sum`."""
        if self.dtype in INTEGERS:  # The least integer has no negative, but -1 - x always fits.
            return -1 - (-1 - self).max(axis, keepdims)
        return -(-self).max(axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The mean along `axis`, which ignores any padding. Arguments are as for `sum`."""
        return self.sum(axis, keepdims) / self.count(axis, keepdims)

    def count(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The number of elements that `sum(axis, keepdims)` adds up for each of its results.

        It is a tensor, because the number of rows and named sizes are known only at run time.
        """
        over_rows, axes = split_axes(self.shape, axis)
        if over_rows and is_named(size for at, size in enumerate(self.dims) if at not in axes):
            # Rows differ in length, so each position has a count of its own.
            return constant(1, self.dims).with_rows().sum(axis, keepdims)
        each_row = as_tensor(prod(self.dims[axis] for axis in axes)).astype("float")
        if not over_rows:
            return each_row
        rows = apply("runtime", name="global_rows")
        return each_row.sum(0) if each_row.batched else each_row * rows

    def _reduce(self, op: str, axis: Axes, keepdims: bool) -> Tensor:
        over_rows, axes = split_axes(self.shape, axis)
        source = self.astype(arithmetic_type([self.dtype]))
        if is_named(self.dims[axis] for axis in axes):  # The result then differs from row to row.
            source = source.with_rows()
        reduced = apply(op, source, axes=tuple(sorted(axes)), over_rows=over_rows)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(self.dims))
        return reduced.with_dims(kept) if keepdims else reduced


def apply(op: str, /, *operands: Tensor, **attrs: Any) -> Tensor:
    """Applies a primitive. The result has rows if an operand has, unless an attribute says not."""
    primitive = PRIMITIVES[op]
    dims = primitive.shape(*map(_dims, operands), **attrs)
    if primitive.dtype:
        dtype = primitive.dtype(*map(_dtype, operands))
    else:
        dtype = attrs.get("dtype") or (operands[0].dtype if operands else "float")
    lead, loop = "rows" if attrs.get("batched") else None, None
    for operand in operands:
        lead, loop = operand.lead or lead, operand.loop or loop
    lead = None if attrs.get("over_rows") else attrs.get("lead", lead)
    loop = None if "of" in attrs else attrs.get("loop", loop)
    return Tensor(primitive, operands, attrs, TensorType(dtype, dims, lead), loop)


def with_operands(tensor: Tensor, operands: tuple[Tensor, ...]) -> Tensor:
    """The same primitive applied to `operands`. If those are its own, it is `tensor` itself."""
    return tensor if operands == tensor.operands else apply(tensor.op, *operands, **tensor.attrs)


def constant(value: float, dims: Dims = (), dtype: DType = "float") -> Tensor:
    """A tensor without rows, filled with one value."""
    if dtype == "float":
        return apply("constant", value=float(value), dims=dims)
    number = float(value) if dtype in FLOATS else int(value)
    return apply("constant", value=number, dims=dims, dtype=dtype)


def as_tensor(value: Operand, dtype: DType = "float") -> Tensor:
    """Turns a number or an array into a constant of `dtype`, and a `Size` into each row's size."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Size):
        return apply("size", size=value, batched=True, dtype="int32")
    if isinstance(value, bool):  # It probably comes from `x == 0`, which is no Tensor.
        raise TypeError("True or False is no operand; for `==` use gn.math.equal, or else 0 or 1")
    if isinstance(value, int | float):
        return constant(value, (), dtype)
    array = np.asarray(value, _literal_type(dtype))
    if array.ndim == 0:
        return constant(array.item(), (), dtype)
    return apply("literal", values=array.tobytes(), dims=array.shape, dtype=dtype)


def literal_values(literal: Tensor) -> NDArray[Any]:
    """The array that a `literal` holds."""
    values = np.frombuffer(literal.attrs["values"], _literal_type(literal.dtype))
    return values.reshape(literal.dims)


def _literal_type(dtype: DType) -> str:
    return "float64" if dtype in FLOATS else dtype


def elementwise(op: str, *operands: Operand) -> Tensor:
    """Applies `op`, after promoting the operands to one type and broadcasting them to one shape."""
    condition = [as_tensor(operands[0]).astype("bool")] if op == "where" else []
    values = operands[len(condition) :]
    types = _types(values)
    dtype = arithmetic_type(types if op in _FOR_INTEGERS or set(types) & set(FLOATS) else [])
    return _broadcasting(op, *condition, *(as_tensor(x, dtype).astype(dtype) for x in values))


def where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    """`yes` where the condition holds, and `no` elsewhere."""
    return elementwise("where", condition, yes, no)


def _floor_divide(dividend: Operand, divisor: Operand) -> Tensor:
    if arithmetic_type(_types([dividend, divisor])) in INTEGERS:
        return elementwise("floor_divide", dividend, divisor)
    return elementwise("floor", elementwise("divide", dividend, divisor))


def _types(operands: Iterable[Operand]) -> list[DType]:
    """The types that take part in promotion.

    A Python float suits any float type and a Python int any type that can hold it, so a number adds
    a type only if the tensors' types are too narrow for it.
    """
    types = [as_tensor(x).dtype for x in operands if isinstance(x, Tensor | Size)]
    has_fractions = any(not isinstance(x, Tensor | Size | int | np.integer) for x in operands)
    if not set(types).isdisjoint(FLOATS):
        return types
    wholes = [int(x) for x in operands if isinstance(x, int | np.integer)]
    bits = max((max(n, -1 - n).bit_length() for n in wholes), default=0)
    if has_fractions or bits > 63:
        return [*types, "float"]
    return [*types, "int64"] if bits > 31 and not set(types).isdisjoint(INTEGERS) else types


def _broadcasting(op: str, *tensors: Tensor) -> Tensor:
    """Applies `op` after broadcasting. Rows align with rows, and other axes as in NumPy."""
    dims: Dims = ()
    for shape in map(_dims, tensors):
        if shape and shape != dims:
            rank = max(len(dims), len(shape))
            pairs = zip(*((1,) * (rank - len(x)) + x for x in (dims, shape)), strict=True)
            dims = tuple(b if a == 1 else a for a, b in pairs)
    try:
        return apply(op, *[matched(tensor, dims).expanded(dims) for tensor in tensors])
    except ShapeError:
        listed = " and ".join(describe(tensor.shape) for tensor in tensors)
        raise ShapeError(f"cannot {op} shapes {listed}") from None


def matched(x: Tensor, dims: Dims) -> Tensor:
    """Restates each named size of `x` as the size in `dims` that it can match, aligned at the end.

    That is done by a reshape, so data for which the two sizes differ is refused.
    """
    if x.dims == dims or not is_named(x.dims):
        return x
    pairs = zip(x.dims, dims[len(dims) - len(x.dims) :], strict=True)
    return x.with_dims(tuple(new if can_match(old, new) else old for old, new in pairs))


def product(axes: tuple[str, str, str], left: Tensor, right: Tensor) -> Tensor:
    """Applies the primitive `contract`, in the model's float type."""
    left, right = left.astype("float"), right.astype("float")
    summed = (size for c, size in zip(axes[0], left.dims, strict=False) if c not in axes[2])
    if is_named(summed) and not right.batched:  # The result then differs from row to row.
        left = left.with_rows()
    return apply("contract", left, right, axes=axes, over_rows=False)


@contextmanager
def attributed_to(node: str) -> Iterator[None]:
    """Makes `node` the `origin` of the tensors built inside, for errors, schedules and pictures."""
    token = _origin.set(node)
    try:
        yield
    finally:
        _origin.reset(token)


def ancestors(
    roots: Iterable[Tensor], within: Callable[[Tensor], bool] | None = None
) -> list[Tensor]:
    """The roots and all the tensors that they are computed from, operands first.

    If `within` is given, the search stops at the tensors for which it is false, and leaves them
    out.
    """
    seen = set(roots if within is None else filter(within, roots))
    unvisited = list(seen)
    while unvisited:
        for operand in unvisited.pop().operands:
            if operand not in seen and (within is None or within(operand)):
                seen.add(operand)
                unvisited.append(operand)
    return sorted(seen, key=lambda tensor: tensor.serial)


def _flat(arguments: tuple[int | Sequence[int], ...]) -> Dims:
    """Accepts the arguments of both `f(2, 3)` and `f((2, 3))`."""
    return tuple(n for part in arguments for n in (part if isinstance(part, Sequence) else [part]))
