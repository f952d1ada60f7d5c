"""Rules that spare a padded max pool two passes over its image.

A max pool pads with -inf, and `math.pad` does that by selecting between a zero-padded copy and the
fill. The selection is a second copy of the image, and its gradient is a third.
"""

from math import inf

from graphnet.ir import Tensor, apply
from graphnet.ir.sizes import can_reach
from graphnet.transforms.weight_products import behind_views


def pool_zero_padding(tensor: Tensor) -> Tensor | None:
    """After a ReLU, a max pool can read the zero-padded copy, since no value is below 0.

    The gradient of a window of zeros may then go to the padding. That changes nothing, because
    the ReLU's slope is 0 there.
    """
    if tensor.op not in ("max", "equal") or (windows := tensor.operands[0]).op != "windows":
        return None
    if (image := zero_padded_copy(windows)) is None or not _is_relu(image.operands[0]):
        return None
    if tensor.op == "max":
        rank = len(windows.attrs["size"])
        is_pool = set(range(rank, 2 * rank)) <= set(tensor.attrs["axes"])
    else:  # The gradient compares the windows with their maxima, which have been rewritten.
        maxima, _ = behind_views(tensor.operands[1], ["broadcast", "reshape"])
        is_pool = maxima.op == "max" and maxima.operands[0].operands[:1] == (image,)
    if not is_pool:
        return None
    new = apply("windows", image, **windows.attrs)
    return apply(tensor.op, new, *tensor.operands[1:], **tensor.attrs)


def crop_selection(tensor: Tensor) -> Tensor | None:
    """The gradient of a filled pad masks the padding and then crops it. The crop is enough."""
    if tensor.op != "slice" or (selection := tensor.operands[0]).op != "where":
        return None
    if (ones := _padded_ones(selection.operands[0])) is None:
        return None
    values = selection.operands[1]
    is_crop = tensor.attrs == {**ones.attrs, "dims": ones.operands[0].dims}
    if not is_crop or values.lead != tensor.lead:
        return None
    return apply("slice", values, **tensor.attrs)


def zero_padded_copy(windows: Tensor) -> Tensor | None:
    """If these are windows of an image that is padded with -inf: that image padded with zeros.

    It is None if a window could lie wholly in the padding.
    """
    if (selection := windows.operands[0]).op != "where":
        return None
    is_real, image, fill = selection.operands
    if image.op != "pad" or not _is_constant(fill, -inf):
        return None
    if (ones := _padded_ones(is_real)) is None or ones.attrs != image.attrs:
        return None
    if {*windows.attrs["dilation"], *image.attrs["steps"]} != {1}:
        return None
    sizes = windows.attrs["size"] + (1,) * (len(image.dims) - len(windows.attrs["size"]))
    axes = zip(image.attrs["starts"], image.operands[0].dims, image.dims, sizes, strict=True)
    for before, length, padded, size in axes:
        if can_reach(before, size) or can_reach(padded - before - length, size):
            return None
    return image


def _padded_ones(condition: Tensor) -> Tensor | None:
    """The pad of ones that a condition is cast from, by which `math.pad` marks the real values."""
    if condition.op != "cast" or (pad := condition.operands[0]).op != "pad":
        return None
    return pad if _is_constant(pad.operands[0], 1) else None


def _is_relu(x: Tensor) -> bool:
    return x.op == "maximum" and _is_constant(x.operands[1], 0)


def _is_constant(x: Tensor, value: float) -> bool:
    x = x.operands[0] if x.op == "repeat" else x
    return x.op == "constant" and x.attrs["value"] == value
