"""The arrays that hold an int8 array's scales, and the value that ops see in its place."""

from collections.abc import Callable

from graphnet.errors import ShapeError
from graphnet.ir import Dims, Tensor, apply, describe
from graphnet.plugin import Declaration
from graphnet.spec.nodes import Int8

SCALE, INPUT_RANGE = ":scale", ":input_range"  # follow the array's name


def scale_declarations(node: str, name: str, dims: Dims, form: Int8) -> list[Declaration]:
    """The arrays of scales that the node owns for its int8 array `name`."""
    scale, input_range = _scale_dims(name, dims, form)
    own = [Declaration(node, name + SCALE, scale, 1.0, False)]
    if form.input and not form.range_of:
        own.append(Declaration(node, name + INPUT_RANGE, (max(input_range),), 1.0, False))
    return own


def dequantized(levels: Tensor, form: Int8, array: Callable[[str, Dims], Tensor]) -> Tensor:
    """`array(name, dims)` gives the tensor of any array."""
    name = levels.attrs["name"]
    scale, input_range = _scale_dims(name, levels.dims, form)
    operands = [levels, array(name + SCALE, scale)]
    if form.input:
        ranges = array((form.range_of or name) + INPUT_RANGE, (max(input_range),))
        operands.append(ranges.with_dims(input_range))
    return apply("dequantize", *operands, input=form.input)


def _scale_dims(name: str, dims: Dims, form: Int8) -> tuple[Dims, Dims]:
    if not dims or max([*form.scale_axes, form.input_axis or 0]) >= len(dims):
        raise ShapeError(f"`int8` names an axis that {name!r} of shape {describe(dims)} lacks")
    return (
        tuple(size if axis in form.scale_axes else 1 for axis, size in enumerate(dims)),
        tuple(size if axis == form.input_axis else 1 for axis, size in enumerate(dims)),
    )
