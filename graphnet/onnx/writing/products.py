"""Exports the primitives that multiply matrices: `contract` and `attention`."""

from collections.abc import Mapping
from math import inf, prod

from graphnet.ir import Dims, Tensor
from graphnet.onnx.views import REPEATED, Array, Factor, Operand, View
from graphnet.onnx.writing.builder import OnnxBuilder


def export_contract(builder: OnnxBuilder, y: Tensor, left: Operand, right: Operand) -> View:
    """Exports any product as a MatMul of [stack, m, k] by [stack, k, n], by grouping its axes."""
    of_left, of_right, result = y.attrs["axes"]
    sizes = dict(zip(of_left + of_right, y.operands[0].dims + y.operands[1].dims, strict=True))
    if not isinstance(left, View):
        left, right, of_left, of_right = right, left, of_right, of_left
    stack = [c for c in of_left if c in of_right and c in result]
    m = [c for c in of_left if c not in of_right]
    k = [c for c in of_left if c not in result]
    n = [c for c in of_right if c not in of_left]

    def dims(*groups: list[str]) -> Dims:
        return tuple(prod(sizes[c] for c in group) for group in groups)

    def grouped(x: Operand, letters: str, *groups: list[str]) -> str | Array:
        if isinstance(x, View):
            axes = [sum((x.axes[letters.index(c)] for c in group), ()) for group in groups]
            return builder.arrange(builder.with_batch_axis(x), axes)
        return x.transpose([letters.index(c) for group in groups for c in group]).reshape(
            dims(*groups)
        )

    # With a plain weight on the right, the rows serve as an axis m.
    outer = [[c] for c in stack]
    lines = [*outer, m] if stack or isinstance(right, View) else [[c] for c in m]
    sides = grouped(left, of_left, *lines, k), grouped(right, of_right, *outer, k, n)
    letters = [*stack, *m, *n]
    product = View.of(builder.add("MatMul", *sides), dims(*lines, n))
    apart = builder.reshaped(product, tuple(sizes[c] for c in letters))
    return apart.transposed(letters.index(c) for c in result)


def export_attention(builder: OnnxBuilder, y: Tensor, operands: Mapping[str, View]) -> View:
    """Spells attention as PyTorch does, which is the form that runtimes know."""
    add, (queries, heads, size), keys = builder.add, y.dims, operands["key"].dims[0]

    def by_head(role: str, *order: int) -> str:
        x = operands[role]
        copies = Factor(heads // x.dims[1], REPEATED)
        return builder.materialized(
            x.with_axes([x.axes[0], (*x.axes[1], copies), x.axes[2]]).transposed(order)
        )

    scores = add(
        "Mul", add("MatMul", by_head("query", 1, 0, 2), by_head("key", 1, 2, 0)), y.attrs["scale"]
    )
    masks = []
    if mask := operands.get("mask"):
        slim = [axis if any(f.is_stored for f in axis) else () for axis in mask.axes]
        masks.append(builder.arrange(builder.with_batch_axis(mask), slim))
    if y.attrs["causal"]:
        is_past = add(
            "LessOrEqual", builder.range(keys).name, add("Transpose", builder.range(queries).name)
        )
        masks.append(add("Where", is_past, 0.0, -inf))
    total = masks[0] if len(masks) == 1 else add("Add", *masks) if masks else None
    weights = add("Softmax", add("Add", scores, total) if total else scores, axis=-1)
    if mask:  # A query that sees no key gives 0.
        weights = add("Where", add("IsNaN", weights), 0.0, weights)
    mixed = add("MatMul", weights, by_head("value", 1, 0, 2))
    return View.of(mixed, (heads, queries, size)).transposed([1, 0, 2])
