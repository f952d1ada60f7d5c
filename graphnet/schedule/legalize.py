"""Rewrites what kernels cannot run directly, mostly by copying operands into memory."""

from functools import reduce
from itertools import product
from math import prod
from operator import add

from graphnet.ir import Kind, Tensor, apply, attributed_to
from graphnet.schedule.buffers import with_buffers
from graphnet.schedule.views import base_of, layout_of
from graphnet.transforms.convolution import flip_convolution
from graphnet.transforms.program import Program
from graphnet.transforms.rewrite import rewrite

_MOST_TAPS = 9
_MOST_DEPTHWISE_TAPS = 81  # Its kernel has instructions for each.
_FEWEST_DEPTHWISE_CHANNELS = 8
_WITHOUT_BUFFER = (Kind.VIEW, Kind.GENERATED)


def legalize(program: Program, native: bool = False) -> Program:
    """Afterwards a kernel computes each result, and each update has a tensor of its own.

    A `native` program keeps its depthwise convolutions as products, for the CPU's kernel.
    """

    def unroll(tensor: Tensor) -> Tensor | None:
        return None if native and _is_depthwise(tensor) else _unroll_thin_product(tensor)

    def result(tensor: Tensor) -> Tensor:
        return _copy(tensor) if tensor.kind in (*_WITHOUT_BUFFER, Kind.BUFFER) else tensor

    def update(tensor: Tensor) -> Tensor:
        return tensor if tensor.op == "put" else _copy(tensor)

    rules = [flip_convolution, unroll, _copy_operands]
    return with_buffers(rewrite(program, rules)).mapped(result, update)


def _copy(tensor: Tensor) -> Tensor:
    with attributed_to(tensor.origin):
        return apply("copy", tensor)


def _copy_operands(tensor: Tensor) -> Tensor | None:
    def needs_copy(operand: Tensor) -> bool:
        if tensor.kind is Kind.HOST:
            return operand.kind in _WITHOUT_BUFFER
        if tensor.op == "take_rows" and tensor.attrs["merged"] and operand is tensor.operands[0]:
            return operand.kind in _WITHOUT_BUFFER
        if tensor.kind in (Kind.PRODUCT, Kind.GATHER, Kind.ATTENTION) or tensor.op == "element":
            return base_of(operand).kind is Kind.GENERATED
        return tensor.op == "reshape" and layout_of(tensor) is None

    if not any(map(needs_copy, tensor.operands)):
        return None
    operands = (_copy(x) if needs_copy(x) else x for x in tensor.operands)
    return apply(tensor.op, *operands, **tensor.attrs)


def _is_depthwise(tensor: Tensor) -> bool:
    """Whether one set of weights slides over an image, with the channels side by side in both."""
    if tensor.kind is not Kind.PRODUCT or tensor.attrs["over_rows"] or "precision" in tensor.attrs:
        return False
    (image, weights), (left, right, result) = tensor.operands, tensor.attrs["axes"]
    shared = [c for c, size in zip(result, tensor.dims, strict=True) if size > 1 and c in right]
    if weights.batched or not image.batched or shared != [result[-1:]] or shared[0] not in left:
        return False
    channels = tensor.dims[-1]
    for x, letters in (image, left), (weights, right):
        if (layout := layout_of(x)) is None or layout.strides[letters.index(shared[0])] != 1:
            return False
    taps = weights.row_size // channels
    return channels >= _FEWEST_DEPTHWISE_CHANNELS and 1 < taps <= _MOST_DEPTHWISE_TAPS


def _unroll_thin_product(tensor: Tensor) -> Tensor | None:
    """Turns a product that is no matrix product into a multiplication and a sum.

    That applies to an outer product, which sums nothing, and to one whose last axis runs along both
    operands, such as a dot product.
    """
    if tensor.kind is not Kind.PRODUCT:
        return None
    (left, right, result), over_rows = tensor.attrs["axes"], tensor.attrs["over_rows"]
    a, b = tensor.operands
    sizes = dict(zip(left + right, a.dims + b.dims, strict=True))
    summed = "".join(letter for letter in left if letter not in result)
    last = max((at for at, letter in enumerate(result) if sizes[letter] > 1), default=len(result))
    has_columns = last < len(result) and (result[last] in left) != (result[last] in right)
    if tensor.dtype == "int32":  # The kernel's columns must be those of the int8 side.
        has_columns = has_columns and result[last] in right
    if has_columns and (over_rows or any(sizes[letter] > 1 for letter in summed)):
        return None

    order = result[:last] + summed + result[last:]  # the last long axis stays innermost
    swept = [letter for letter in order if letter in result or sizes[letter] > 1]

    def aligned(operand: Tensor, letters: str) -> Tensor:
        axes = tuple(letters.index(letter) for letter in order if letter in letters)
        dims = tuple(sizes[letter] if letter in letters else 1 for letter in swept)
        in_order = list(axes) == sorted(axes)
        return (operand if in_order else apply("transpose", operand, axes=axes)).with_dims(dims)

    factors = aligned(a, left), aligned(b, right)
    axes = tuple(at for at, letter in enumerate(swept) if letter in summed)
    taps = [sizes[swept[at]] for at in axes]
    if 1 < prod(taps) <= _MOST_TAPS and last < len(result) and not over_rows:
        # Written out, the sum is elementwise, so a bias and an activation fuse with it.
        places = (dict(zip(axes, tap, strict=True)) for tap in product(*map(range, taps)))
        return reduce(add, (_entry(factors[0], at) * _entry(factors[1], at) for at in places))
    terms = factors[0] * factors[1]
    return apply("sum", terms, axes=axes, over_rows=over_rows) if axes or over_rows else terms


def _entry(x: Tensor, indices: dict[int, int]) -> Tensor:
    """`x` at those indices of some axes of each row."""
    return x[..., *(indices.get(axis, slice(None)) for axis in range(len(x.dims)))]
