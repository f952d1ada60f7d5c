"""Attention and its gradient, each defined by a decomposition into other primitives.

The attribute `roles` names the operands, of which most are optional:

    query, key, value    [queries, heads, size], and [keys, key heads, size] for the other two
    mask                 is added to the scores: [heads, queries, keys], where any may be 1
    noise                [queries, heads, 1]: uniform numbers, which seed each query's dropout
    result, statistics   what the forward pass gave; `attention_gradient` reads them
    gradient             the cotangent of the result

One attention has several results. Each is a tensor of its own, and they differ only in the
attribute `part`. The statistics are each query's largest score, and 1 over its softmax's divisor.
With `precision="bfloat16"`, a kernel may round its products' factors if that is faster.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from math import inf
from typing import Any

from graphnet.ir.layout import Dims
from graphnet.ir.primitive import Kind, define
from graphnet.ir.random import FRACTION_BITS
from graphnet.ir.tensor import (
    Tensor,
    ancestors,
    apply,
    attributed_to,
    elementwise,
    product,
    where,
    with_operands,
)

GRADIENTS = {f"{role}_gradient": role for role in ("query", "key", "value")}
# The first axis of these counts keys. That of the other roles and parts counts queries.
ALONG_KEYS = ("key", "value", "key_gradient", "value_gradient")


def attend(operands: Mapping[str, Tensor], part: str, **options: Any) -> Tensor:
    """Builds one part of an attention or of its gradient, from its operands by role.

    The options are `causal`, `scale` and `dropout`.
    """
    op = "attention_gradient" if part in GRADIENTS else "attention"
    return apply(op, *operands.values(), **{**options, "roles": tuple(operands), "part": part})


def operands_of(tensor: Tensor) -> dict[str, Tensor]:
    """The operands of an attention, by role."""
    return dict(zip(tensor.attrs["roles"], tensor.operands, strict=True))


def decomposed(tensor: Tensor) -> Tensor:
    """An attention's values, computed from primitives that every backend has."""
    return Decomposition(operands_of(tensor), **tensor.attrs).part(tensor.attrs["part"])


def without_attention(roots: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """Maps the roots and their ancestors to equal tensors in which attention is decomposed."""
    new: dict[Tensor, Tensor] = {}
    for tensor in ancestors(roots):
        with attributed_to(tensor.origin):
            made = with_operands(tensor, tuple(new[x] for x in tensor.operands))
            new[tensor] = decomposed(made) if made.kind is Kind.ATTENTION else made
    return new


class Decomposition:
    """Computes each part of an attention from ordinary primitives.

    In the axes of its products, t counts queries, s keys, h key heads, g the query heads that share
    one key head, and d the elements of a head.
    """

    def __init__(
        self, operands: Mapping[str, Tensor], causal: bool, scale: float, dropout: float, **_: Any
    ):
        self._operands, self._causal, self._scale, self._dropout = operands, causal, scale, dropout
        (queries, heads, _size), (keys, key_heads, _size) = (
            operands[role].dims for role in ("query", "key")
        )
        self._groups = key_heads, heads // key_heads
        self._dims = heads, queries, keys  # of the scores

    def part(self, name: str) -> Tensor:
        query, key, value = (self._operands[role] for role in GRADIENTS.values())
        match name:
            case "result":
                return self._sum_over_keys(self._dropped_out(self._weights), value)
            case "statistics":
                peak, _, inverse = self._softmax
                both = where(apply("iota", dims=(2,)), inverse, peak)
                return both.transpose(0, 2, 1, 3)
            case "query_gradient":
                return self._sum_over_keys(self.score_gradient, key) * self._scale
            case "key_gradient":
                return self._sum_over_queries(self.score_gradient, query) * self._scale
        return self._sum_over_queries(self._dropped_out(self._weights), self._operands["gradient"])

    @cached_property
    def score_gradient(self) -> Tensor:
        gradient = self._operands["gradient"]
        by_weight = self._dropped_out(self._dot_products(gradient, self._operands["value"]))
        mean = (gradient * self._operands["result"]).sum(-1).T[..., None]
        return self._weights * (by_weight - mean)

    @cached_property
    def _softmax(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each query's largest score, the exponentials, and 1 over their sum.

        If a query may attend to no key, all its exponentials are 0.
        """
        scores = self._dot_products(self._operands["query"], self._operands["key"]) * self._scale
        if "mask" in self._operands:
            scores += self._operands["mask"]
        if self._causal:
            scores = where(self._indices(2) <= self._indices(1)[:, None], scores, -inf)
        peak = apply("with_derivative", scores.max(-1, keepdims=True), rule=lambda g: [])
        peak = where(elementwise("equal", peak, -inf), 0, peak)
        powers = apply("exp", scores - peak)
        total = powers.sum(-1, keepdims=True)
        return peak, powers, 1 / where(total, total, 1)

    @cached_property
    def _weights(self) -> Tensor:
        _, powers, inverse = self._softmax
        return powers * inverse

    def _dropped_out(self, x: Tensor) -> Tensor:
        """Applies dropout. A draw depends on its query's seed and on its key, not on lengths."""
        if "noise" not in self._operands:
            return x
        seeds = (self._operands["noise"].transpose(0, 2, 1, 3) * 2**FRACTION_BITS).astype("int32")
        # The seed is passed as the row. `uniform_at` adds the rank's row offset, so subtract that.
        rows = seeds - apply("runtime", name="row_offset", dtype="int32")
        places = rows.expanded(self._dims), self._indices(2).expanded(self._dims)
        is_kept = apply("uniform_at", *places, stream=0) >= self._dropout
        return where(is_kept, x * (1 / (1 - self._dropout)), 0)

    def _indices(self, axis: int) -> Tensor:
        return apply("iota", dims=(self._dims[axis],), dtype="int32")

    def _dot_products(self, by_query: Tensor, by_key: Tensor) -> Tensor:
        pairs = product(("thgd", "shd", "hgts"), self._grouped(by_query, 1), by_key)
        return pairs.with_dims(self._dims)

    def _sum_over_keys(self, pairs: Tensor, by_key: Tensor) -> Tensor:
        sums = product(("hgts", "shd", "thgd"), self._grouped(pairs, 0), by_key)
        return sums.with_dims((self._dims[1], self._dims[0], by_key.dims[2]))

    def _sum_over_queries(self, pairs: Tensor, by_query: Tensor) -> Tensor:
        return product(("hgts", "thgd", "shd"), self._grouped(pairs, 0), self._grouped(by_query, 1))

    def _grouped(self, x: Tensor, axis: int) -> Tensor:
        return x.with_dims((*x.dims[:axis], *self._groups, *x.dims[axis + 1 :]))


def _shape(*dims: Dims, roles: tuple[str, ...], part: str, **_: object) -> Dims:
    given = dict(zip(roles, dims, strict=True))
    if part in GRADIENTS:
        return given[GRADIENTS[part]]
    return (*given["query"][:-1], given["value"][-1] if part == "result" else 2)


def _derivative(g: Tensor, y: Tensor, *_: Tensor, part: str, **options: Any) -> list[Tensor | None]:
    """The cotangents of the operands. Only a learned mask needs an array of queries by keys."""
    operands = operands_of(y)
    statistics = attend(operands, "statistics", **options)
    known = operands | {"result": y, "statistics": statistics, "gradient": g}
    cotangents = {role: attend(known, name, **options) for name, role in GRADIENTS.items()}
    if "mask" in operands:
        cotangents["mask"] = Decomposition(known, **options).score_gradient
    return [cotangents.get(role) for role in operands]


define("attention", Kind.ATTENTION, shape=_shape, derivative=_derivative)
define("attention_gradient", Kind.ATTENTION, shape=_shape)
