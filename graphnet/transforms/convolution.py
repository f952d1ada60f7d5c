"""Rewrites that make a convolution's reverse pass faster and leaner.

As differentiation gives it, the gradient of the input is a product followed by `col2im`, which adds
overlapping windows into the image. With stride 1, sliding the flipped kernel over the padded
gradient gives the same sums. That is a convolution too, so it has the fast kernels and fuses with
what follows.
"""

from math import prod

from graphnet.ir import Dims, Tensor, apply, is_named
from graphnet.ir.layout import window_span
from graphnet.math import contract, pad, windows
from graphnet.transforms.program import Program
from graphnet.transforms.rewrite import rewrite

# The flipped form also multiplies the padding. It may do this many times the work.
_MAX_WASTE = 1.35
_LARGE_ROW = 2**15  # elements


def add_windows_by_group(tensor: Tensor) -> Tensor | None:
    """Moves a grouped convolution's reshape after its `col2im`, so it stops no fusion."""
    if tensor.op != "col2im" or tensor.operands[0].op != "reshape":
        return None
    [joined], rank = tensor.operands, len(tensor.attrs["size"])
    [grouped] = joined.operands
    if grouped.dims[: 2 * rank] != joined.dims[: 2 * rank]:
        return None
    attrs = {**tensor.attrs, "dims": tensor.dims[:rank] + grouped.dims[2 * rank :]}
    return apply("col2im", grouped, **attrs).with_dims(tensor.dims)


def flip_cropped_convolution(tensor: Tensor) -> Tensor | None:
    """Flips the gradient of a padded image, of which only the unpadded part is needed."""
    if tensor.op != "slice" or any(step != 1 for step in tensor.attrs["steps"]):
        return None
    return _flipped(tensor.operands[0], tensor.attrs["starts"], tensor.dims)


def flip_convolution(tensor: Tensor) -> Tensor | None:
    """Flips the gradient of a whole image. It runs after the rule for crops has had its turn."""
    return _flipped(tensor, (0,) * len(tensor.dims), tensor.dims)


def _flipped(image: Tensor, starts: Dims, dims: Dims) -> Tensor | None:
    """The block of a `col2im` at `starts` as a convolution, or None if that does not apply."""
    if image.op != "col2im" or (product := image.operands[0]).op != "contract":
        return None
    if is_named(image.dims):
        return None
    size, stride, dilation = (image.attrs[key] for key in ("size", "stride", "dilation"))
    (gradient, kernel), (left, right, result) = product.operands, product.attrs["axes"]
    rank = len(size)
    places, taps, channel = result[:rank], result[rank : 2 * rank], result[2 * rank :]
    filters = left[rank:]
    is_convolution = (left, right) == (places + filters, taps + channel + filters)
    if not is_convolution or product.attrs["over_rows"] or dims[rank:] != image.dims[rank:]:
        return None
    before = [span - 1 - starts[i] for i, span in enumerate(window_span(size, dilation))]
    after = [starts[i] + dims[i] - gradient.dims[i] for i in range(rank)]
    is_wasteful = prod(dims[:rank]) > _MAX_WASTE * prod(gradient.dims[:rank])
    if max(stride) > 1 or min(before + after) < 0 or is_wasteful:
        return None
    flipped = kernel[(slice(None),) * kernel.batched + (slice(None, None, -1),) * rank]
    padded = pad(gradient, list(zip(before, after, strict=True)))
    rule = f"{places}{taps}{filters},{right}->{places}{channel}"
    return contract(rule, windows(padded, size, stride, dilation), flipped)


def with_slopes_from_padding(program: Program) -> Program:
    """Reads a ReLU's slope from the next layer's padded input, so only that copy is stored."""
    pads = {
        x.operands[0]: x
        for x in program.tensors
        if x.op == "pad" and set(x.attrs["steps"]) == {1} and _is_large_activation(x.operands[0])
    }

    def from_padding(test: Tensor) -> Tensor | None:
        if test.op != "less" or (pad := pads.get(y := test.operands[1])) is None:
            return None
        attrs = {**pad.attrs, "dims": y.dims}
        return apply("less", test.operands[0], apply("slice", pad, **attrs))

    return rewrite(program, [from_padding]) if pads and program.updates else program


def _is_large_activation(y: Tensor) -> bool:
    """Whether it is a large ReLU right after a product. One after a norm is recomputed anyway."""

    def follows_product(x: Tensor) -> bool:
        return x.op == "contract" or (x.op == "add" and any(map(follows_product, x.operands)))

    is_large = y.batched and not y.loop and y.row_size >= _LARGE_ROW
    return y.op == "maximum" and is_large and follows_product(y.operands[0])
