"""Functions on tensors, for writing ops, losses, optimizers and passes.

Axes are numbered as in NumPy: on a batch, axis 0 is the rows.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import accumulate
from math import inf
from operator import add
from typing import Any

from graphnet.errors import ShapeError
from graphnet.ir import (
    Dims,
    Loop,
    Operand,
    Tensor,
    apply,
    as_tensor,
    constant,
    describe,
    elementwise,
)
from graphnet.ir.dtypes import FLOATS, INTEGERS, as_dtype
from graphnet.ir.primitives.attention import attend, decomposed
from graphnet.ir.shapes import Axes, split_axes, split_rows
from graphnet.ir.sizes import can_match, can_reach, is_named
from graphnet.ir.tensor import matched, product


def abs(x: Operand) -> Tensor:
    """|x|, for each element."""
    return elementwise("abs", x)


def cos(x: Operand) -> Tensor:
    """The cosine, for each element."""
    return elementwise("cos", x)


def erf(x: Operand) -> Tensor:
    """The error function, for each element."""
    return elementwise("erf", x)


def exp(x: Operand) -> Tensor:
    """eˣ, for each element."""
    return elementwise("exp", x)


def expm1(x: Operand) -> Tensor:
    """eˣ − 1, which keeps its digits near 0, for each element."""
    return elementwise("expm1", x)


def floor(x: Operand) -> Tensor:
    """The greatest whole number that is at most x, for each element."""
    return elementwise("floor", x)


def log(x: Operand) -> Tensor:
    """The natural logarithm, for each element."""
    return elementwise("log", x)


def log1p(x: Operand) -> Tensor:
    """log(1 + x), which keeps its digits near 0, for each element."""
    return elementwise("log1p", x)


def round(x: Operand) -> Tensor:
    """The nearest whole number, and at a tie the even one, for each element."""
    return elementwise("round", x)


def sin(x: Operand) -> Tensor:
    """The sine, for each element."""
    return elementwise("sin", x)


def sqrt(x: Operand) -> Tensor:
    """The square root, for each element."""
    return elementwise("sqrt", x)


def tanh(x: Operand) -> Tensor:
    """The hyperbolic tangent, for each element."""
    return elementwise("tanh", x)


def tensor(value: Operand, dtype: object = float) -> Tensor:
    """A number or an array as a constant tensor. A named size gives each row's own length."""
    return as_tensor(value, as_dtype(dtype)).astype(dtype)


def arange(size: int, dtype: object = float) -> Tensor:
    """0, 1 and so on, to `size - 1`. The size may be named."""
    return apply("iota", dims=(size,), dtype=as_dtype(dtype))


def equal(a: Operand, b: Operand) -> Tensor:
    """1 where the values are equal. `==` compares the tensors themselves, not their values."""
    return elementwise("equal", a, b)


def where(condition: Operand, yes: Operand, no: Operand) -> Tensor:
    """`yes` where the condition is not 0, and `no` elsewhere. All three are broadcast."""
    return elementwise("where", condition, yes, no)


def maximum(a: Operand, b: Operand) -> Tensor:
    """The larger of `a` and `b`, or NaN if either is. At a tie the gradient goes to `b`."""
    return elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The smaller of `a` and `b`, or NaN if either is. At a tie the gradient goes to `b`."""
    if maximum(a, b).dtype in INTEGERS:  # The least integer has no negative.
        return where(elementwise("less", a, b), a, b)
    return -maximum(*(-x if isinstance(x, int) else -as_tensor(x) for x in (a, b)))


def clip(x: Operand, low: Operand, high: Operand) -> Tensor:
    """`x`, raised to `low` and then lowered to `high`."""
    return minimum(maximum(x, low), high)


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, for each element."""
    return (x > 0) - (x < 0)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + e⁻ˣ)."""
    y = 1 / (1 + exp(-x))
    # Automatic differentiation would give 0 · ∞ where the exponential overflows.
    return with_derivative(y, [x], lambda g: [g * (y * (1 - y))])


def softplus(x: Tensor) -> Tensor:
    """log(1 + eˣ), without overflow."""
    return with_derivative(maximum(x, 0) + log1p(exp(-abs(x))), [x], lambda g: [g * sigmoid(x)])


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """eˣ over its sum along `axis`, without overflow."""
    powers = exp(_below_max(x, axis))
    y = powers / powers.sum(axis, keepdims=True)
    return with_derivative(y, [x], lambda g: [y * (g - (g * y).sum(axis, keepdims=True))])


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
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

    # Both sums come from one pass over the data. The scaled one is used if the other overflows.
    shrink = overflow_safe_scale()
    plain = root_of_squares(parts)
    y = where(plain < float("inf"), plain, root_of_squares(x * shrink for x in parts) / shrink)
    return with_derivative(y, parts, lambda g: [where(y, g * (x / y), 0) for x in parts])


def overflow_safe_scale() -> Tensor:
    """A power of two so small that no sum of squares of finite numbers times it can overflow."""
    return sqrt(apply("tiny")) * 2.0**-16


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Adds a last axis of `classes`, with 1 at each label and 0 elsewhere."""
    return equal(labels[..., None], arange(classes))


def broadcast_to(x: Operand, shape: Sequence[int]) -> Tensor:
    """Repeats `x` to `shape`, as in NumPy. The shape of a batch starts with `gn.ROWS`."""
    batched, dims = split_rows(shape)
    result = as_tensor(x).expanded(dims)
    if result.batched and not batched:
        raise ShapeError(f"cannot broadcast {describe(result.shape)} to {describe(shape)}")
    return result.with_rows() if batched else result


def pad(x: Tensor, widths: Sequence[tuple[int, int]], value: float = 0.0) -> Tensor:
    """Adds (before, after) elements of `value` to each of the first axes of a row."""
    if len(widths) > len(x.dims) or not all(can_reach(n, 0) for pair in widths for n in pair):
        raise ShapeError(f"cannot pad {describe(x.shape)} by {list(widths)}")
    widths = [*widths, *[(0, 0)] * (len(x.dims) - len(widths))]
    dims = tuple(size + sum(pair) for size, pair in zip(x.dims, widths, strict=True))
    if dims == x.dims:
        return x
    place = {"dims": dims, "starts": tuple(pair[0] for pair in widths), "steps": (1,) * len(dims)}
    ones = constant(1, x.dims)
    if is_named((*x.dims, *place["starts"])):  # The margin follows each row's own end.
        x, ones = x.with_rows(), ones.with_rows()
    padded = apply("pad", x, **place)
    return where(apply("pad", ones, **place), padded, value) if value else padded


def concat(tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
    """Joins tensors along any axis but the rows. They must agree on the other axes."""
    over_rows, axes = split_axes(tensors[0].shape, axis)
    if over_rows:
        raise ShapeError("rows cannot be concatenated")
    [at] = axes
    first = tensors[0].dims
    tensors = [matched(x, first) if len(x.dims) == len(first) else x for x in tensors]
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
    return product((first, second, result), left, right)


def take(table: Tensor, indices: Tensor) -> Tensor:
    """Entries along the first axis of `table`, or of each of its rows if it is a batch.

    An index out of range is an error when the model runs.
    """
    if not table.dims:
        raise ShapeError(f"cannot look anything up in shape {describe(table.shape)}")
    table = table.with_rows() if is_named(table.dims[:1]) else table
    return apply("take", table, indices if indices.dtype == "int64" else indices.astype("int32"))


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    dropout: float = 0.0,
    noise: Tensor | None = None,
) -> Tensor:
    """softmax(q · kᵀ · scale) · v for each head, as [queries, heads, value size].

    A row of `q` is [queries, heads, size], and rows of `k` and `v` are [keys, key heads, size].
    Neighbouring heads share a key head. `scale` is 1 / √size by default.

    `mask` broadcasts to [heads, queries, keys]. A float mask is added to the scores; any other
    keeps the keys where it is not 0. With `causal`, query i sees keys 0 to i. A query that sees no
    key gives 0.

    Given `noise`, which is `ctx.uniform(q.shape[:-1])`, weights are zeroed at the rate `dropout`.
    """
    q, k, v = (x.astype(float).with_rows() for x in (q, k, v))
    v = matched(v, k.dims) if v.ndim == k.ndim else v
    fits = {x.ndim for x in (q, k, v)} == {4} and k.dims[:2] == v.dims[:2]
    if not (fits and q.dims[2] == k.dims[2] and q.dims[1] % k.dims[1] == 0):
        raise ShapeError(
            "attention needs queries [length, heads, size], and keys and values of one length "
            "whose heads divide those, not " + ", ".join(describe(x.dims) for x in (q, k, v))
        )
    queries, heads, size = q.dims
    operands = {"query": q, "key": k, "value": v}
    if mask is not None:
        operands["mask"] = _additive(mask, (heads, queries, k.dims[0]))
    if noise is not None and dropout:
        operands["noise"] = noise.with_rows().with_dims((queries, heads, 1))
    scale = size**-0.5 if scale is None else float(scale)
    result = attend(operands, "result", causal=causal, scale=scale, dropout=dropout)
    return decomposed(result) if result.loop else result


def _additive(mask: Tensor, dims: Dims) -> Tensor:
    """A mask as what it adds to scores of shape `dims`, with as many axes as they have."""
    mask = matched(mask, dims) if len(mask.dims) <= len(dims) else mask
    pairs = zip(mask.dims[::-1], dims[::-1], strict=False)
    if len(mask.dims) > len(dims) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ShapeError(
            f"a mask of {describe(mask.dims)} does not broadcast to [heads, queries, keys], "
            f"which is {describe(dims)}"
        )
    mask = mask.astype(float) if mask.dtype in FLOATS else where(mask, 0.0, -inf)
    return mask.with_dims((1,) * (len(dims) - len(mask.dims)) + mask.dims)


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, y = body(carry, x)` for each entry `x` along the first axis of a row of `xs`.

    Returns the last carry, and the `y` stacked along that axis. `carry`, `xs` and `y` are each a
    tensor or a tuple of tensors, and `y` may be None. `body` is traced once, whatever the length.
    With `reverse` the entries are visited from each row's last to its first.
    """
    sequences, starts = ([as_tensor(x).with_rows() for x in _leaves(tree)] for tree in (xs, carry))
    if any(x.loop for x in (*sequences, *starts)):
        raise ShapeError("a scan cannot stand in the body of another")
    length = sequences[0].dims[0] if sequences and sequences[0].dims else 0
    if not length or not all(x.dims and can_match(x.dims[0], length) for x in sequences):
        shapes = " and ".join(describe(x.shape) for x in sequences) or "nothing"
        raise ShapeError(f"cannot scan {shapes}: each needs the same first axis after the rows")

    loop = Loop(length, reverse)
    elements = [apply("element", x.with_dims((length, *x.dims[1:])), loop=loop) for x in sequences]
    carries = [apply("carry", x, loop=loop, index=index) for index, x in enumerate(starts)]
    new, ys = body(_like(carry, carries), _like(xs, elements))
    nexts, outputs = ([as_tensor(x).with_rows() for x in _leaves(tree)] for tree in (new, ys))
    if [x.dims for x in nexts] != [x.dims for x in carries]:
        given, taken = (", ".join(describe(x.shape) for x in each) for each in (nexts, carries))
        raise ShapeError(
            f"a scan's body must give a carry like the one it takes: {taken}, not {given}"
        )
    for x, old in zip(nexts, carries, strict=True):
        if old.dtype in INTEGERS and x.dtype in FLOATS:
            raise ShapeError(
                f"a scan's carry starts as {old.dtype}, which would cut off the fractions that its "
                "body gives. Start it with astype(float), or give it back with astype"
            )
    nexts = [x.astype(old.dtype) for x, old in zip(nexts, carries, strict=True)]
    whole = apply("loop", *carries, *nexts, of=loop)
    finals = [apply("final", x, whole, of=loop) for x in carries]
    return _like(carry, finals), _like(ys, [apply("stack", y, whole, of=loop) for y in outputs])


def _leaves(tree: Any) -> Sequence[Any]:
    return tree if isinstance(tree, tuple | list) else [] if tree is None else [tree]


def _like(tree: Any, leaves: list[Tensor]) -> Any:
    return tuple(leaves) if isinstance(tree, tuple | list) else next(iter(leaves), None)


def with_derivative(
    value: Tensor, inputs: Sequence[Tensor], rule: Callable[[Tensor], Sequence[Tensor | None]]
) -> Tensor:
    """`value`, with `rule(gradient)` giving the gradient of each input, or None for none.

    Leave the gradient of a weight unsummed, in any shape that the weight broadcasts to. It is
    summed for you, and curvature needs each row's share.
    """
    value = value if value.dtype in FLOATS or not inputs else value.astype(float)
    made = apply("with_derivative", value, *inputs, rule=rule)
    return Tensor(made.primitive, made.operands, made.attrs, value.type, made.loop)


def stop_gradient(x: Tensor) -> Tensor:
    """`x`, through which no gradient flows."""
    return with_derivative(x, [], lambda g: [])
