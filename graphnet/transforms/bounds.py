"""Limits on a tensor's values that hold for any data, such as that a ReLU is never negative."""

from collections.abc import Mapping
from math import inf

from graphnet.ir import Kind, Tensor
from graphnet.transforms.pool_padding import zero_padded_copy

Bounds = tuple[float, float]


def bounds_of(tensor: Tensor, known: Mapping[Tensor, Bounds]) -> Bounds:
    """The least and the greatest value of a tensor. `known` has those of its ancestors."""
    if (image := zero_padded_image(tensor, known)) is not None:
        return known[image]
    operands = [known[x] for x in tensor.operands]
    lows, highs = [low for low, _ in operands], [high for _, high in operands]
    match tensor.op:
        case "constant":
            return tensor.attrs["value"], tensor.attrs["value"]
        case "maximum":
            return max(lows), max(highs)
        case "negate":
            return -highs[0], -lows[0]
        case "pad":
            return min(lows[0], 0), max(highs[0], 0)
        case "where":
            return min(lows[1:]), max(highs[1:])
        case "add" | "multiply" | "divide" | "sum" if min(lows) >= 0:
            return 0, inf
        case "abs" | "exp":
            return 0, inf
    is_selection = tensor.kind is Kind.VIEW or tensor.op in ("max", "copy", "with_derivative")
    return operands[0] if is_selection else (-inf, inf)


def zero_padded_image(pool: Tensor, known: Mapping[Tensor, Bounds]) -> Tensor | None:
    """If a max pool pads a non-negative image with -inf, returns that image padded with zeros.

    Both give the same maxima, and zeros are cheaper to pad with. For other tensors it returns None.
    """
    if pool.op != "max" or (windows := pool.operands[0]).op != "windows":
        return None
    image = zero_padded_copy(windows)
    return image if image is not None and known[image][0] >= 0 else None
