"""The symbolic tensor: one immutable node type, with NumPy's operators and axis numbers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from math import prod
from operator import attrgetter
from typing import Any, Final, NoReturn, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import ShapeError
from graphnet.ir.layout import Dims
from graphnet.ir.primitive import PRIMITIVES, Primitive
from graphnet.ir.shapes import ROWS, Axes, describe, parse_index, resolve_dims, split_axes

Operand: TypeAlias = "Tensor | float | Sequence[Any] | NDArray[Any]"

_origin: ContextVar[str] = ContextVar("origin", default="")
_serials = count()
_dims, _is_batched = attrgetter("dims"), attrgetter("batched")


@final
class Tensor:
    """A value of the model's float type. Conditions are 0 or 1, and indices are whole floats."""

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Tensor, ...],
        attrs: Mapping[str, Any],
        dims: Dims,
        batched: bool,
    ):
        self.primitive: Final = primitive
        self.op: Final = primitive.name
        self.kind: Final = primitive.kind
        self.operands: Final = operands
        self.attrs: Final = attrs
        self.dims: Final = dims  # the shape of one row
        self.batched: Final = batched  # whether there is a leading row axis
        self.shape: Final = (ROWS, *dims) if batched else dims  # as in NumPy
        self.origin: Final = _origin.get()  # the spec node that it belongs to
        self.serial: Final = next(_serials)  # operands always have lower ones

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def row_size(self) -> int:
        return prod(self.dims)

    def __repr__(self) -> str:
        return f"Tensor({self.op}, {describe(self.shape)})"

    def __bool__(self) -> NoReturn:
        raise TypeError("a Tensor has no value while a graph is built; branch with gn.math.where")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a Tensor is no array; use gn.math, or subclass gn.ArrayOp")

    def __neg__(self) -> Tensor:
        return apply("negate", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)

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
        """NumPy's `matmul`, on each row: a batch of vectors times a matrix is a dense layer."""
        right = as_tensor(other)
        if not (self.dims and right.dims):
            raise ShapeError(f"cannot multiply {describe(self.shape)} by {describe(right.shape)}")
        stack = "abcdefgh"
        left_stack, right_stack = (stack[len(stack) - len(x.dims[:-2]) :] for x in (self, right))
        m, n = "m" * (len(self.dims) > 1), "n" * (len(right.dims) > 1)
        result = f"{max(left_stack, right_stack, key=len)}{m}{n}"
        axes = (f"{left_stack}{m}k", f"{right_stack}k{n}", result)
        return apply("contract", self, right, axes=axes, over_rows=False)

    def __getitem__(self, index: Any) -> Tensor:
        """Integers, slices, `...` and `None`. The rows are taken whole."""
        starts, steps, sliced, dims = parse_index(self.shape, index)
        return apply("slice", self, starts=starts, steps=steps, dims=sliced).with_dims(dims)

    def with_dims(self, dims: Dims) -> Tensor:
        """Each row reshaped to `dims`."""
        return self if dims == self.dims else apply("reshape", self, dims=dims)

    def expanded(self, dims: Dims) -> Tensor:
        """Each row broadcast to `dims`."""
        if dims == self.dims:
            return self
        if self.op == "constant" and not self.dims:
            return constant(self.attrs["value"], dims)
        return apply("broadcast", self, dims=dims)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """As in NumPy. A batch keeps its rows first: `x.reshape(gn.ROWS, -1)`."""
        return self.with_dims(resolve_dims(self.shape, _flat(shape)))

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """As in NumPy, but the rows stay first. With no axes, reverses all the others."""
        if not axes:
            return apply("transpose", self, axes=tuple(reversed(range(len(self.dims)))))
        order = _flat(axes)
        if self.batched and order[0] not in (0, -self.ndim):
            raise ShapeError(f"the rows must stay first, and {list(order)} moves them")
        return apply("transpose", self, axes=split_axes(self.shape, order)[1])

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("sum", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("max", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return -(-self).max(axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self.sum(axis, keepdims) / self.count(axis)

    def count(self, axis: Axes = None) -> Tensor:
        """How many elements a reduction over `axis` combines."""
        over_rows, axes = split_axes(self.shape, axis)
        each_row = constant(prod(self.dims[axis] for axis in axes))
        return each_row * apply("runtime", name="global_rows") if over_rows else each_row

    def _reduce(self, op: str, axis: Axes, keepdims: bool) -> Tensor:
        """A reduced row axis is never kept: a tensor without rows broadcasts over them anyway."""
        over_rows, axes = split_axes(self.shape, axis)
        reduced = apply(op, self, axes=tuple(sorted(axes)), over_rows=over_rows)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(self.dims))
        return reduced.with_dims(kept) if keepdims else reduced


def apply(op: str, /, *operands: Tensor, **attrs: Any) -> Tensor:
    """The result of a primitive. It has rows if an operand has, unless an attribute says else."""
    primitive = PRIMITIVES[op]
    dims = primitive.shape(*map(_dims, operands), **attrs)
    batched = attrs.get("batched") or any(map(_is_batched, operands))
    return Tensor(primitive, operands, attrs, dims, batched and not attrs.get("over_rows"))


def constant(value: float, dims: Dims = ()) -> Tensor:
    return apply("constant", value=float(value), dims=dims)


def as_tensor(value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, bool):  # Likely from `x == 0`, which compares the tensor itself.
        raise TypeError("True or False is no operand; for `==` use gn.math.equal, or else 0 or 1")
    if isinstance(value, int | float):
        return constant(value)
    array = np.asarray(value, np.float64)
    if array.ndim == 0:
        return constant(float(array))
    return apply("literal", values=array.tobytes(), dims=array.shape)


def elementwise(op: str, *operands: Operand) -> Tensor:
    """Applies `op` after broadcasting. Rows meet rows; the other axes align as in NumPy."""
    tensors = [as_tensor(operand) for operand in operands]
    shapes = set(map(_dims, tensors)) - {()}
    try:
        dims = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    except ValueError:
        listed = " and ".join(describe(tensor.shape) for tensor in tensors)
        raise ShapeError(f"cannot {op} shapes {listed}") from None
    return apply(op, *[tensor.expanded(dims) for tensor in tensors])


@contextmanager
def attributed_to(node: str) -> Iterator[None]:
    """Tensors made inside remember `node`, for errors, schedules and pictures."""
    token = _origin.set(node)
    try:
        yield
    finally:
        _origin.reset(token)


def ancestors(roots: Iterable[Tensor]) -> list[Tensor]:
    """The roots and all that they are computed from, operands first."""
    seen = set(roots)
    unvisited = list(seen)
    while unvisited:
        for operand in unvisited.pop().operands:
            if operand not in seen:
                seen.add(operand)
                unvisited.append(operand)
    return sorted(seen, key=lambda tensor: tensor.serial)


def _flat(arguments: tuple[int | Sequence[int], ...]) -> Dims:
    """Reads both `f(2, 3)` and `f((2, 3))`."""
    return tuple(n for part in arguments for n in (part if isinstance(part, Sequence) else [part]))
