"""Recognises attention: a product of values with the softmax of a product of queries and keys.

The recognition sees nodes and views, not operators, so it does not matter how an exporter has
reshaped, scaled or masked the scores.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from math import inf, isclose
from typing import Any

import numpy as np

from graphnet.ir import is_named
from graphnet.onnx.reading.builder import Entry, SpecBuilder
from graphnet.onnx.views import REPEATED, View, holds_values

_MASKED_BELOW = -1e30  # A mask below this absorbs any score that is added to it.
_QUERIES, _KEYS = -2, -1


@dataclass
class _Scores:
    """What lies between the product of queries and keys, and the softmax."""

    product: str = ""
    scale: float = 1.0
    factors: list[View] = field(default_factory=list)  # further ones, such as one for each head
    masks: list[View] = field(default_factory=list)  # to add, in the order of the scores' axes


def attended(builder: SpecBuilder, weights: View, values: View) -> View | None:
    """`weights @ values` as one attention node, or None if it is no attention.

    Both operands must be stored in their own shape and order.
    """
    softmax = builder.entries[_unguarded(builder, weights.name)]
    if softmax.op != "softmax" or not (scores := _scores(builder, softmax.inputs[0])):
        return None
    *stack, length, _ = weights.dims
    pairs = zip(values.dims, stack, strict=False)
    if is_named(stack) or any(size not in (1, whole) for size, whole in pairs):
        return None
    (queries, first), (keys, second) = (
        _unscaled(builder, x) for x in builder.entries[scores.product].inputs
    )
    if is_named([queries.dims[-1], values.dims[-1]]):
        return None
    queries = reduce(partial(builder.elementwise, "mul"), scores.factors, queries)
    keys = keys.transposed([*range(keys.ndim - 2), -1, -2])
    queries, keys, values = (
        _in_heads(x.expanded((*stack, *x.dims[-2:])))
        for x in (queries, keys, builder.before_moves(values.name))
    )
    keys, values = _shared_heads(keys, values)

    scale = scores.scale * first * second
    options: dict[str, Any] = {
        "scale": None if isclose(scale, queries.dims[-1] ** -0.5, rel_tol=1e-6) else scale
    }
    inputs = [builder.materialized(x) for x in (queries, keys, values)]
    mask, options["causal"], how = _mask(builder, [x.expanded(weights.dims) for x in scores.masks])
    if mask is not None:
        inputs.append(_stored_mask(builder, mask))
        options["masked"] = how
    y = builder.stored(builder.add("dot_product_attention", *inputs, **options)).transposed(
        [1, 0, 2]
    )
    return builder.reshaped(y, (*stack, length, values.dims[-1]))


def _unguarded(builder: SpecBuilder, name: str) -> str:
    """Skips the step that zeroes the weights of a query that sees no key, as graphnet does too."""
    entries, entry = builder.entries, builder.entries[name]
    if entry.op != "where" or builder.number(entry.inputs[1]) != 0:
        return name
    test, weights = entries[entry.inputs[0]], entry.inputs[2]
    if not test.inputs or entries[weights].op != "softmax":
        return name
    tested, [scores] = entries[test.inputs[0]], entries[weights].inputs
    # PyTorch looks for NaN in the weights, and ONNX's Attention at each query's largest mask.
    finds_nan = (test.op, tested.op, tested.inputs) == ("logical_not", "equal", [weights] * 2)
    terms = {scores, *(entries[scores].inputs if entries[scores].op == "add" else ())}
    finds_no_key = (
        (test.op, tested.op, tested.options) == ("equal", "reduce", {"how": "max", "keep": True})
        and tested.inputs[0] in terms
        and builder.number(test.inputs[1]) == -inf
    )
    return weights if finds_nan or finds_no_key else name


def _scores(builder: SpecBuilder, name: str, steps_left: int = 5) -> _Scores | None:
    """Follows a softmax's input back to a product, through masks and then factors."""
    entry = builder.entries[name]
    x, factor = _unscaled(builder, name)
    if builder.entries[x.name].op == "matmul" and x == builder.stored(x.name):
        return _Scores(x.name, factor)
    if not steps_left or entry.op not in ("add", "where", "mul", "clamp"):
        return None
    for place, source in enumerate(entry.inputs):
        others = [builder.before_moves(each) for at, each in enumerate(entry.inputs) if at != place]
        if entry.op == "add":
            source = _without_zeroing(builder, source, others[0])
        if builder.entries[source].dims != entry.dims:
            continue
        scores = _scores(builder, source, steps_left - 1)
        if scores and _absorb_step(builder, scores, entry, place, others):
            return scores
    return None


def _absorb_step(
    builder: SpecBuilder, scores: _Scores, step: Entry, place: int, others: list[View]
) -> bool:
    """Adds a node that reads the scores as its input `place` to them, if attention can do it."""
    f = builder.elementwise
    if step.op == "add":
        scores.masks += others
    elif step.op == "where" and place and (builder.number(others[1]) or 0) < _MASKED_BELOW:
        branches = [builder.view(0.0), others[1]][:: 1 if place == 1 else -1]
        scores.masks.append(f("where", others[0], *branches))
    elif step.op == "mul" and not scores.masks and set(others[0].dims[-2:]) <= {1}:
        scores.factors += others  # SwinV2 learns a scale for each head.
    elif (
        step.op == "clamp"
        and step.options.get("min", 0) < _MASKED_BELOW
        and "max" not in step.options
    ):
        # XGLM keeps masked scores finite. Only the masks reach so low, so they take the clamp.
        total = reduce(partial(f, "add"), scores.masks, builder.view(0.0))
        scores.masks = [f("clamp", total, **step.options)]
    else:
        return False
    return True


def _without_zeroing(builder: SpecBuilder, name: str, mask: View) -> str:
    """Skips the step in which TensorFlow's exporter zeroes scores that it then masks anyway."""
    product, fill = builder.entries[name], builder.entries[mask.name]
    is_masking = fill.options.keys() == {"factor"} and fill.options["factor"] < _MASKED_BELOW
    if product.op == "mul" and is_masking and mask == builder.stored(mask.name):
        hidden = builder.entries[fill.inputs[0]]
        if hidden.op == "logical_not" and hidden.inputs[0] in product.inputs:
            return product.inputs[1 - product.inputs.index(hidden.inputs[0])]
    return name


def _unscaled(builder: SpecBuilder, name: str) -> tuple[View, float]:
    """A tensor as a view of an earlier one, and the number that it was multiplied by."""
    x, factor = builder.before_moves(name), 1.0
    while (entry := builder.entries[x.name]).op in ("scale", "div"):
        if entry.op == "scale" and "shift" not in entry.options:
            factor *= entry.options["factor"]
        elif entry.op == "div" and (divisor := builder.number(entry.inputs[1])):
            factor /= divisor
        else:
            break
        x = next(iter(builder.operands(x)), x.with_name(entry.inputs[0]))
    return x, factor


def _in_heads(x: View) -> View:
    """[..., length, size] as [length, heads, size]."""
    return x.with_axes(
        [x.axes[-2], tuple(f for f in sum(x.axes[:-2], ()) if f.size != 1), x.axes[-1]]
    )


def _shared_heads(keys: View, values: View) -> list[View]:
    """The keys and values without the copies that grouped-query attention makes of each head."""
    while all(x.axes[1] and x.axes[1][-1].place == REPEATED for x in (keys, values)):
        if keys.axes[1][-1].size != values.axes[1][-1].size:
            break
        keys, values = (x.with_axes([x.axes[0], x.axes[1][:-1], x.axes[2]]) for x in (keys, values))
    return [keys, values]


def _mask(builder: SpecBuilder, masks: list[View]) -> tuple[View | None, bool, str]:
    """Splits the masks into a causal flag and one remaining mask, which is to "keep" or "add"."""
    masks = [x for x in masks if builder.number(x) != 0]
    added, kept, is_causal = [], [], False
    for mask in masks:
        terms, fill = _conditions(builder, mask)
        others = [(x, holds) for x, holds in terms if not _is_causal(builder, x, holds)]
        # A finite fill hides nothing from a query all of whose keys it is added to.
        if terms and (fill == -inf or (not others and len(masks) == 1)):
            is_causal |= len(others) < len(terms)
            kept += [x if holds else builder.elementwise("logical_not", x) for x, holds in others]
        elif len(masks) == 1 and _is_causal_constant(builder, mask):
            is_causal = True
        else:
            added.append(mask)
    if kept and not added:
        return reduce(partial(builder.elementwise, "logical_and"), kept), is_causal, "keep"
    added += [builder.elementwise("where", x, 0.0, -inf) for x in kept]
    return reduce(partial(builder.elementwise, "add"), added) if added else None, is_causal, "add"


def _conditions(builder: SpecBuilder, mask: View) -> tuple[list[tuple[View, bool]], float]:
    """For a mask that is 0 or a huge negative fill: the conditions for 0, and the fill.

    Each condition comes with the truth value that it must have.
    """
    if builder.entries[mask.name].op == "where" and (operands := builder.operands(mask)):
        yes, no = map(builder.number, operands[1:])
        if None not in (yes, no) and max(yes, no) == 0 and min(yes, no) < _MASKED_BELOW:
            return list(_terms(builder, operands[0], yes == 0)), min(yes, no)
    return [], 0.0


def _terms(builder: SpecBuilder, x: View, holds: bool) -> Iterator[tuple[View, bool]]:
    """Splits a condition into parts that must all have their given truth value."""
    op, operands = builder.entries[x.name].op, builder.operands(x)
    if operands and op == ("logical_and" if holds else "logical_or"):
        for operand in operands:
            yield from _terms(builder, operand, holds)
    elif operands and op == "logical_not":
        yield from _terms(builder, operands[0], not holds)
    elif operands and op == "where" and list(map(builder.number, operands[1:])) == [1, 0]:
        yield from _terms(builder, operands[0], holds)
    elif builder.number(x) != holds:
        yield x, holds


def _is_causal(builder: SpecBuilder, x: View, holds: bool) -> bool:
    """Whether the condition says that the key's position is at most the query's."""
    op, operands = builder.entries[x.name].op, builder.operands(x)
    if op not in ("less", "less_equal") or not operands:
        return False
    low, high = (_position(builder, each) for each in (operands if holds else operands[::-1]))
    is_strict = (op == "less") == holds
    return bool(
        low and high and (low[0], high[0]) == (_KEYS, _QUERIES) and low[1] + is_strict == high[1]
    )


def _position(builder: SpecBuilder, x: View) -> tuple[int, int] | None:
    """If `x` is the position along one axis plus a number: that axis, and the number."""
    entry, operands = builder.entries[x.name], builder.operands(x)
    if entry.op == "add" and operands and (shift := builder.number(operands[1])) is not None:
        found = _position(builder, operands[0])
        return found and (found[0], found[1] + shift)
    if entry.op == "range" and entry.option("step") == 1 and isinstance(entry.option("start"), int):
        for axis in _QUERIES, _KEYS:
            sizes = [f.size for f in x.axes[axis] if f.size != 1]
            if sizes == [*entry.dims] and x.axes[axis][-1].is_stored:
                return axis, entry.option("start")
    return None


def _is_causal_constant(builder: SpecBuilder, mask: View) -> bool:
    """Whether the mask is a constant with 0 up to the diagonal and a huge fill above it."""
    entry = builder.entries[mask.name]
    if not entry.options.get("frozen") or mask.dims[-2:] != entry.dims or mask.is_permuted:
        return False
    values, is_seen = entry.arrays["value"].astype(float), np.tri(*entry.dims, dtype=np.bool_)
    is_in_place = all(f.is_stored for axis in mask.axes[-2:] for f in axis)
    return bool(
        is_in_place and not values[is_seen].any() and (values[~is_seen] < _MASKED_BELOW).all()
    )


def _stored_mask(builder: SpecBuilder, mask: View) -> str:
    """Stores the mask as [heads, queries, keys], without the axes along which it repeats."""
    axes = [sum(mask.axes[:-2], ()), *mask.axes[-2:]]
    slim = [axis if holds_values(axis) else () for axis in axes]
    while len(slim) > 1 and not slim[0]:
        del slim[0]
    return builder.arrange(mask, slim)
