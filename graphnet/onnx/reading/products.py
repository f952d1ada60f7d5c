"""Reads the matrix products. One with a constant matrix is a dense layer."""

from collections.abc import Iterable
from string import ascii_letters

import numpy as np

from graphnet.onnx.reading.arithmetic import combined
from graphnet.onnx.reading.attention import attended
from graphnet.onnx.reading.builder import SpecBuilder, refuse
from graphnet.onnx.reading.call import Call, reads
from graphnet.onnx.reading.reductions import reduced
from graphnet.onnx.reading.shaping import with_new_axis
from graphnet.onnx.views import Array, DifferentSizes, Operand, View, dims_of, has_batch


@reads("Gemm")
def _gemm(call: Call) -> View:
    builder, sides = call.builder, call.given[:2]
    for at, key in enumerate(["transA", "transB"]):
        if call.attribute(key, 0):
            sides[at] = x.transposed([1, 0]) if isinstance(x := sides[at], View) else x.T
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    if alpha != 1 and isinstance(sides[1], np.ndarray):
        sides[1], alpha = sides[1] * alpha, 1.0
    y = combined(builder, "mul", matrix_product(builder, *sides), np.array(alpha))
    if not call.has(2) or beta == 0:
        return y
    if isinstance(bias := call.operands[2], View):
        return combined(builder, "add", y, combined(builder, "mul", bias, np.array(beta)))
    return builder.elementwise(
        "add", y, builder.view(bias if beta == 1 else bias * beta, trainable=True)
    )


@reads("MatMul")
def _matmul(call: Call) -> View:
    left, right = call.given
    is_layer = [isinstance(x, np.ndarray) and x.ndim == 2 for x in (left, right)]
    left = left if is_layer[0] and not is_layer[1] else call.view(0)
    return matrix_product(call.builder, left, right if is_layer[1] else call.view(1))


def matrix_product(builder: SpecBuilder, left: Operand, right: Operand) -> View:
    """The product as NumPy's `matmul` defines it: a dense layer, attention or a `matmul` node."""
    if any(x.dtype.kind != "f" and x.dtype.name != "bfloat16" for x in (left, right)):
        refuse("it is supported on floats only")
    if isinstance(right, np.ndarray) and right.ndim == 2:
        return _dense(builder, builder.view(left), right)
    if isinstance(left, np.ndarray) and left.ndim == 2 and len(dims_of(right)) > 1:
        return _swapped(_dense(builder, _swapped(builder.view(right)), left.T))
    a, b = builder.view(left), builder.view(right)
    if a.ndim == 1:
        y = matrix_product(builder, with_new_axis(a, 0), b)
        return y.with_axes(y.axes[:-2] + y.axes[-1:] if b.ndim > 1 else y.axes[:-1])
    if b.ndim == 1:
        y = matrix_product(builder, a, with_new_axis(b, 1))
        return y.with_axes(y.axes[:-1])
    if has_batch(b.axes[-1]) and not has_batch(a.axes[-2]):
        return _swapped(matrix_product(builder, _swapped(b), _swapped(a)))
    # The factors of an axis with the batch become axes of the stack.
    if has_batch(lines := a.axes[-2]):
        a = a.with_axes([*a.axes[:-2], *((f,) for f in lines), (), a.axes[-1]])
        b = b.with_axes([*b.axes[:-2], *[()] * len(lines), *b.axes[-2:]])
        y = matrix_product(builder, a, b)
        return y.with_axes(
            [*y.axes[: -2 - len(lines)], sum(y.axes[-2 - len(lines) : -1], ()), y.axes[-1]]
        )
    if a.dims[-1] != b.dims[-2]:
        b = builder.reshaped(b, (*b.dims[:-2], a.dims[-1], b.dims[-1]))
    result_view, (p, q) = builder.aligned([a, b], [-2, -1], last=True)
    if mixed := attended(builder, p, q):
        return result_view.through(mixed)
    names = (
        builder.materialized(x.expanded((*result_view.stored[:-2], *x.dims[-2:]))) for x in (p, q)
    )
    return result_view.through(builder.stored(builder.add("matmul", *names)))


def _swapped(x: View) -> View:
    return x.transposed([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _dense(builder: SpecBuilder, x: View, weight: Array) -> View:
    if not x.ndim:
        refuse("it needs a vector, not a number")
    if len(weight) != x.dims[-1]:
        raise DifferentSizes(x.dims[-1], len(weight))
    x, weight = builder.in_memory_order(x, -1, weight)
    x = builder.isolated(x, [-1], last=True)
    return builder.layer("dense", x, arrays={"weight": weight}, units=weight.shape[1], bias=False)


@reads("Einsum")
def _einsum(call: Call) -> View:
    """Multiplies the operands in order, each time as a stack of matrices."""
    builder, views = call.builder, call.views()
    terms, result = _letters(call.attribute("equation"), [x.ndim for x in views])
    x, own = views[0], terms[0]
    for place in range(1, len(views)):
        y, other, later = views[place], terms[place], result + "".join(terms[place + 1 :])
        x, y = _summed(builder, x, own, other + later), _summed(builder, y, other, own + later)
        stack = [c for c in own if c in other and c in later]
        inner = [c for c in own if c in other and c not in later]
        rows, columns = [c for c in own if c not in other], [c for c in other if c not in own]
        left = _grouped(x, own, [*stack, rows, inner])
        right: Operand = _grouped(y, other, [*stack, inner, columns])
        weight = call.given[place]
        if isinstance(weight, np.ndarray) and not stack and weight.shape == y.dims:  # a dense layer
            order = [other.index(c) for c in inner + columns]
            right = weight.transpose(order).reshape(left.dims[-1], -1)
        product = matrix_product(builder, left, right)
        sizes = [x.dims[own.index(c)] for c in rows] + [y.dims[other.index(c)] for c in columns]
        x = builder.reshaped(product, (*product.dims[:-2], *sizes))
        own = "".join(stack + rows + columns)
    return _grouped(_summed(builder, x, own, result), own, result)


def _grouped(x: View, letters: str, groups: Iterable[Iterable[str]]) -> View:
    """`x`, whose axes are `letters`, with one axis for each group of them."""
    return x.with_axes(sum((x.axes[letters.index(c)] for c in group), ()) for group in groups)


def _summed(builder: SpecBuilder, x: View, letters: str, kept: str) -> View:
    return reduced(builder, x, "sum", [at for at, c in enumerate(letters) if c not in kept])


def _letters(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """A letter for each axis of the operands and of the result, with any "..." spelled out."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, unused = left.split(","), "".join(c for c in ascii_letters if c not in equation)
    counts = [
        rank - len(term) + 3 if "..." in term else 0
        for term, rank in zip(terms, ranks, strict=True)
    ]
    dots = unused[: max(counts)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = [
        term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, counts, strict=True)
    ]
    if any(len(set(term)) < len(term) for term in terms) or list(map(len, terms)) != ranks:
        refuse(f"its equation {equation!r} is not supported")
    return terms, right.replace("...", dots)
