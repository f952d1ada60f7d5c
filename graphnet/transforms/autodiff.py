"""Reverse-mode differentiation. Each primitive's own rule is defined beside the primitive."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial, reduce
from operator import add

from graphnet.errors import PluginError, ShapeError
from graphnet.ir import Tensor, ancestors, apply, attributed_to
from graphnet.ir.dtypes import FLOATS
from graphnet.ir.primitives.views import summed_to
from graphnet.math import broadcast_to
from graphnet.plugin import blamed_on
from graphnet.transforms.loops import reverse_scan


def backpropagate(
    seeds: Mapping[Tensor, Tensor], wanted: Collection[Tensor], per_row: bool = False
) -> dict[Tensor, Tensor]:
    """Returns the cotangent of each tensor on a path from `wanted` to a key of `seeds`.

    `seeds` gives the cotangents to start from. With `per_row`, the cotangent of a weight is not
    summed over the rows.
    """
    tensors = ancestors(seeds)
    varying = set(_dependents(tensors, wanted))
    cotangents = {tensor: seed for tensor, seed in seeds.items() if tensor in varying}
    # For each loop, the cotangents of its stacks and finals.
    exits: defaultdict[Tensor, dict[Tensor, Tensor]] = defaultdict(dict)
    for tensor in reversed(tensors):
        is_source = varying.isdisjoint(_varying_operands(tensor))
        if tensor not in exits and (tensor not in cotangents or is_source):
            continue
        if tensor.op in ("stack", "final"):
            exits[tensor.operands[1]][tensor] = cotangents[tensor]
            continue
        with attributed_to(tensor.origin):
            if tensor in exits:
                found = reverse_scan(tensor, exits[tensor], partial(_pull_back_body, varying))
                contributions = [
                    (x, _unbroadcast(contribution, x, per_row)) for x, contribution in found
                ]
            else:
                contributions = _pull_back(tensor, cotangents[tensor], per_row)
            for operand, contribution in contributions:
                if operand in varying:
                    earlier = cotangents.get(operand)
                    cotangents[operand] = (
                        contribution if earlier is None else earlier + contribution
                    )
    return cotangents


def dependents(roots: Collection[Tensor], sources: Collection[Tensor]) -> list[Tensor]:
    """The ancestors of `roots` that are differentiable functions of `sources`, operands first."""
    return _dependents(ancestors(roots), sources)


def _dependents(tensors: list[Tensor], sources: Collection[Tensor]) -> list[Tensor]:
    varying = set(sources)
    path = []
    for tensor in tensors:
        depends = tensor in varying or not varying.isdisjoint(_varying_operands(tensor))
        if depends and tensor.dtype in FLOATS:
            varying.add(tensor)
            path.append(tensor)
    return path


def _pull_back_body(
    varying: set[Tensor], seeds: list[tuple[Tensor, Tensor]]
) -> dict[Tensor, list[Tensor]]:
    """Differentiates one iteration of a loop. Carries get cotangents even if they start fixed."""
    contributions: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor, seed in seeds:
        contributions[tensor].append(seed)
    body = ancestors(contributions, lambda tensor: tensor.loop is not None)
    carries = {tensor for tensor in body if tensor.op == "carry"}
    varying = varying | set(_dependents(body, varying | carries))
    for tensor in reversed(body):
        if tensor in contributions and tensor in varying and tensor.op not in ("carry", "element"):
            for operand, contribution in _pull_back(
                tensor, reduce(add, contributions.pop(tensor)), per_row=True
            ):
                contributions[operand].append(contribution)
    return {tensor: parts for tensor, parts in contributions.items() if tensor in varying}


def _varying_operands(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.operands[1:] if tensor.op == "with_derivative" else tensor.operands


def _pull_back(tensor: Tensor, cotangent: Tensor, per_row: bool) -> list[tuple[Tensor, Tensor]]:
    """Applies a tensor's derivative rule, and pairs each operand with its contribution."""
    rule = tensor.primitive.derivative
    assert rule is not None
    culprit = f"the derivative of node {tensor.origin!r}"
    with blamed_on(culprit):
        try:
            found = rule(cotangent, tensor, *tensor.operands, **tensor.attrs)
            return [
                (operand, _unbroadcast(contribution, operand, per_row))
                for operand, contribution in zip(tensor.operands, found, strict=True)
                if contribution is not None and operand.dtype in FLOATS
            ]
        except ShapeError as error:
            raise PluginError(f"cannot take {culprit}: {error}") from None


def _unbroadcast(contribution: Tensor, operand: Tensor, per_row: bool) -> Tensor:
    """Sums `contribution` over the axes along which `operand` was broadcast."""
    if per_row and not contribution.batched:
        raise ShapeError("it sums over rows, and curvature needs each row's share")
    contribution = contribution.astype(operand.dtype)
    if contribution.batched and not (operand.batched or per_row):
        contribution = apply("sum", contribution, axes=(), over_rows=True)
    if contribution.dims != operand.dims:
        widest = (contribution + operand).dims
        contribution = summed_to(contribution.expanded(widest), operand.dims)
    return broadcast_to(contribution, operand.shape) if operand.batched else contribution
