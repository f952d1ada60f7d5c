"""Functions on tensors, for writing ops, losses, optimizers and passes.

Axes are numbered as in NumPy: on a batch, axis 0 is the rows.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import accumulate
from operator import add

from graphnet.errors import ShapeError
from graphnet.ir import Operand, Tensor, apply, as_tensor, constant, describe, elementwise
from graphnet.ir.shapes import Axes, split_axes, split_rows


def _unary(op: str) -> Callable[[Operand], Tensor]:
    return lambda x: elementwise(op, x)


abs = _unary("abs")
cos = _unary("cos")
erf = _unary("erf")
exp = _unary("exp")
expm1 = _unary("expm1")
floor = _unary("floor")
log = _unary("log")
log1p = _unary("log1p")
sin = _unary("sin")
sqrt = _unary("sqrt")
tanh = _unary("tanh")


def tensor(value: Operand) -> Tensor:
    """A number or an array, as a constant."""
    return as_tensor(value)


def arange(size: int) -> Tensor:
    return apply("iota", dims=(size,))


def equal(a: Operand, b: Operand) -> Tensor:
    """1 where the values are equal. `==` compares the tensors themselves, not their values."""
    return elementwise("equal", a, b)


def where(condition: Operand, yes: Operand, no: Operand) -> Tensor:
    return elementwise("where", condition, yes, no)


def maximum(a: Operand, b: Operand) -> Tensor:
    """Passes NaN on. At a tie the gradient goes to `b`."""
    return elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return -maximum(-as_tensor(a), -as_tensor(b))


def clip(x: Operand, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def sign(x: Tensor) -> Tensor:
    return (x > 0) - (x < 0)


def sigmoid(x: Tensor) -> Tensor:
    y = 1 / (1 + exp(-x))
    # Derived, the slope would be 0 · ∞ where the exponential overflows.
    return with_derivative(y, [x], lambda g: [g * (y * (1 - y))])


def softplus(x: Tensor) -> Tensor:
    """log(1 + eˣ), without overflow."""
    return with_derivative(maximum(x, 0) + log1p(exp(-abs(x))), [x], lambda g: [g * sigmoid(x)])


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    powers = exp(_below_max(x, axis))
    y = powers / powers.sum(axis, keepdims=True)
    return with_derivative(y, [x], lambda g: [y * (g - (g * y).sum(axis, keepdims=True))])


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = _below_max(x, axis)
    # With the largest term's 1 kept out of the sum, a near-certain class keeps its digits.
    peaks = equal(shifted, 0)
    rest = (exp(shifted) - peaks).sum(axis, keepdims=True)
    return shifted - log1p(rest + (peaks.sum(axis, keepdims=True) - 1))


def _below_max(x: Tensor, axis: int) -> Tensor:
    return x - stop_gradient(x.max(axis, keepdims=True))


def norm(tensors: Tensor | Iterable[Tensor], axis: Axes = None) -> Tensor:
    """The Euclidean norm of one tensor or of several together, finite if the true one is.

    With `axis`, the reduced axes are kept, with size 1.
    """
    parts = [tensors] if isinstance(tensors, Tensor) else list(tensors)

    def root_of_squares(values: Iterable[Tensor]) -> Tensor:
        return sqrt(reduce(add, ((x * x).sum(axis, axis is not None) for x in values)))

    # Both sums come from one pass over the data; the shrunken one serves if the plain overflows.
    shrink = overflow_shield()
    plain = root_of_squares(parts)
    y = where(plain < float("inf"), plain, root_of_squares(x * shrink for x in parts) / shrink)
    return with_derivative(y, parts, lambda g: [where(y, g * (x / y), 0) for x in parts])


def overflow_shield() -> Tensor:
    """A power of two so small that no sum of squares of finite numbers times it can overflow."""
    return sqrt(apply("tiny")) * 2.0**-16


def one_hot(labels: Tensor, classes: int) -> Tensor:
    return equal(labels[..., None], arange(classes))


def broadcast_to(x: Operand, shape: Sequence[int]) -> Tensor:
    batched, dims = split_rows(shape)
    result = as_tensor(x).expanded(dims)
    if result.batched and not batched:
        raise ShapeError(f"cannot broadcast {describe(result.shape)} to {describe(shape)}")
    return apply("repeat", result, batched=True) if batched and not result.batched else result


def pad(x: Tensor, widths: Sequence[tuple[int, int]], value: float = 0.0) -> Tensor:
    """Adds (before, after) elements to the first axes of each row."""
    if len(widths) > len(x.dims) or any(width < 0 for pair in widths for width in pair):
        raise ShapeError(f"cannot pad {describe(x.shape)} by {list(widths)}")
    widths = [*widths, *[(0, 0)] * (len(x.dims) - len(widths))]
    dims = tuple(size + sum(pair) for size, pair in zip(x.dims, widths, strict=True))
    if dims == x.dims:
        return x
    place = {"dims": dims, "starts": tuple(pair[0] for pair in widths), "steps": (1,) * len(dims)}
    padded = apply("pad", x, **place)
    return where(apply("pad", constant(1, x.dims), **place), padded, value) if value else padded


def concat(tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
    over_rows, axes = split_axes(tensors[0].shape, axis)
    if over_rows:
        raise ShapeError("rows cannot be concatenated")
    [at] = axes
    if len({(len(x.dims), x.dims[:at], x.dims[at + 1 :]) for x in tensors}) > 1:
        shapes = " and ".join(describe(x.shape) for x in tensors)
        raise ShapeError(f"cannot concatenate {shapes}: they must agree on every other axis")
    ends = list(accumulate(x.dims[at] for x in tensors))
    placed = (
        pad(x, [(0, 0)] * at + [(end - x.dims[at], ends[-1] - end)])
        for x, end in zip(tensors, ends, strict=True)
    )
    return reduce(add, placed)


def windows(
    x: Tensor, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int] | None = None
) -> Tensor:
    """Windows over the first axes of each row: [h, w, c] gives [down, across, *size, c]."""
    gaps = tuple(dilation or [1] * len(size))
    if not len(size) == len(stride) == len(gaps) or min(*size, *stride, *gaps) < 1:
        raise ShapeError("size, stride and dilation each need one positive number an axis")
    return apply("windows", x, size=tuple(size), stride=tuple(stride), dilation=gaps)


def contract(rule: str, left: Tensor, right: Tensor) -> Tensor:
    """`einsum` of two tensors on each row; the rule leaves the rows out, as in "i,io->o"."""
    first, second, result = rule.replace(" ", "").replace("->", ",").split(",")
    return apply("contract", left, right, axes=(first, second, result), over_rows=False)


def take(table: Tensor, indices: Tensor) -> Tensor:
    """Entries along the first axis of `table`, or of each of its rows if it is a batch."""
    if not table.dims:
        raise ShapeError(f"cannot look anything up in shape {describe(table.shape)}")
    return apply("take", table, indices)


def with_derivative(
    value: Tensor, inputs: Sequence[Tensor], rule: Callable[[Tensor], Sequence[Tensor | None]]
) -> Tensor:
    """`value`, with `rule(gradient)` giving the gradient of each input, or None for none.

    Leave the gradient of a weight unsummed, in any shape that the weight broadcasts to. It is
    summed for you, and curvature needs each row's share.
    """
    made = apply("with_derivative", value, *inputs, rule=rule)
    return Tensor(made.primitive, made.operands, made.attrs, value.dims, value.batched)


def stop_gradient(x: Tensor) -> Tensor:
    return with_derivative(x, [], lambda g: [])
