"""Reverse-mode differentiation. The rules themselves stand beside the primitives."""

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
    """The cotangents of the tensors between `wanted` and the seeded ones, and of no others.

    With `per_row`, the cotangent of a weight keeps each row's share apart.
    """
    tensors = ancestors(seeds)
    varying = set(_dependents(tensors, wanted))
    cotangents = {tensor: seed for tensor, seed in seeds.items() if tensor in varying}
    exits: defaultdict[Tensor, dict[Tensor, Tensor]] = defaultdict(dict)  # of each loop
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
                shares = [(x, _fitted(share, x, per_row)) for x, share in found]
            else:
                shares = _shares(tensor, cotangents[tensor], per_row)
            for operand, share in shares:
                if operand in varying:
                    earlier = cotangents.get(operand)
                    cotangents[operand] = share if earlier is None else earlier + share
    return cotangents


def dependents(roots: Collection[Tensor], sources: Collection[Tensor]) -> list[Tensor]:
    """The ancestors of `roots` that vary smoothly with `sources`, operands first."""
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
    """One iteration of a loop in reverse. A carry varies, whatever it starts from."""
    shares: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor, seed in seeds:
        shares[tensor].append(seed)
    body = ancestors(shares, lambda tensor: tensor.loop is not None)
    carries = {tensor for tensor in body if tensor.op == "carry"}
    varying = varying | set(_dependents(body, varying | carries))
    for tensor in reversed(body):
        if tensor in shares and tensor in varying and tensor.op not in ("carry", "element"):
            for operand, share in _shares(tensor, reduce(add, shares.pop(tensor)), per_row=True):
                shares[operand].append(share)
    return {tensor: parts for tensor, parts in shares.items() if tensor in varying}


def _varying_operands(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.operands[1:] if tensor.op == "with_derivative" else tensor.operands


def _shares(tensor: Tensor, cotangent: Tensor, per_row: bool) -> list[tuple[Tensor, Tensor]]:
    """What each operand receives of `cotangent`."""
    rule = tensor.primitive.derivative
    assert rule is not None
    culprit = f"the derivative of node {tensor.origin!r}"
    with blamed_on(culprit):
        try:
            found = rule(cotangent, tensor, *tensor.operands, **tensor.attrs)
            return [
                (operand, _fitted(share, operand, per_row))
                for operand, share in zip(tensor.operands, found, strict=True)
                if share is not None and operand.dtype in FLOATS
            ]
        except ShapeError as error:
            raise PluginError(f"cannot take {culprit}: {error}") from None


def _fitted(share: Tensor, operand: Tensor, per_row: bool) -> Tensor:
    """Sums `share` over the axes along which `operand` was broadcast."""
    if per_row and not share.batched:
        raise ShapeError("it sums over rows, and curvature needs each row's share")
    share = share.astype(operand.dtype)
    if share.batched and not (operand.batched or per_row):
        share = apply("sum", share, axes=(), over_rows=True)
    if share.dims != operand.dims:
        widest = (share + operand).dims
        share = summed_to(share.expanded(widest), operand.dims)
    return broadcast_to(share, operand.shape) if operand.batched else share
