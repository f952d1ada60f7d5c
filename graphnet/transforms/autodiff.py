"""Reverse-mode differentiation. The rules themselves stand beside the primitives."""

from collections.abc import Collection, Mapping

from graphnet.errors import PluginError, ShapeError
from graphnet.ir import Tensor, ancestors, attributed_to
from graphnet.ir.primitives.views import summed_to
from graphnet.math import broadcast_to
from graphnet.plugin import blamed_on


def backpropagate(
    seeds: Mapping[Tensor, Tensor], wanted: Collection[Tensor], per_row: bool = False
) -> dict[Tensor, Tensor]:
    """The cotangents of the tensors between `wanted` and the seeded ones, and of no others.

    With `per_row`, the cotangent of a weight keeps each row's share apart.
    """
    path = dependents(seeds, wanted)
    on_path = set(path)
    cotangents = {tensor: seed for tensor, seed in seeds.items() if tensor in on_path}
    for tensor in reversed(path):
        if tensor not in cotangents or on_path.isdisjoint(_varying_operands(tensor)):
            continue
        with attributed_to(tensor.origin):
            for operand, share in _shares(tensor, cotangents[tensor], per_row):
                if operand in on_path:
                    earlier = cotangents.get(operand)
                    cotangents[operand] = share if earlier is None else earlier + share
    return cotangents


def dependents(roots: Collection[Tensor], sources: Collection[Tensor]) -> list[Tensor]:
    """The ancestors of `roots` that vary with `sources`, operands first."""
    varying = set(sources)
    path = []
    for tensor in ancestors(roots):
        if tensor in varying or not varying.isdisjoint(_varying_operands(tensor)):
            varying.add(tensor)
            path.append(tensor)
    return path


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
                if share is not None
            ]
        except ShapeError as error:
            raise PluginError(f"cannot take {culprit}: {error}") from None


def _fitted(share: Tensor, operand: Tensor, per_row: bool) -> Tensor:
    """Sums `share` over the axes along which `operand` was broadcast."""
    if per_row and not share.batched:
        raise ShapeError("it sums over rows, and curvature needs each row's share")
    if share.batched and not (operand.batched or per_row):
        share = share.sum(0)
    if share.dims != operand.dims:
        widest = (share + operand).dims
        share = summed_to(share.expanded(widest), operand.dims)
    return broadcast_to(share, operand.shape) if operand.batched else share
