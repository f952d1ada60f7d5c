"""Follows a chain of views down to its base, the tensor whose elements they refer to."""

from graphnet.ir import Kind, Layout, Tensor


def base_of(tensor: Tensor) -> Tensor:
    while tensor.kind is Kind.VIEW:
        tensor = tensor.operands[0]
    return tensor


def buffer_of(tensor: Tensor) -> Tensor:
    """The tensor whose buffer holds `tensor`: itself, or the `empty` that it is placed in."""
    return tensor.operands[1] if tensor.op == "place" else tensor


def stride_per_iteration(tensor: Tensor) -> int:
    """How far a view of a loop's entry moves through its base in each iteration."""
    while tensor.kind is Kind.VIEW and tensor.op != "element":
        tensor = tensor.operands[0]
    layout = layout_of(tensor.operands[0]) if tensor.op == "element" else None
    return layout.strides[0] if layout else 0


def layout_of(tensor: Tensor) -> Layout | None:
    """Where a row of `tensor` lies in a row of its base; None if strides cannot say."""
    chain = []
    while tensor.kind is Kind.VIEW:
        chain.append(tensor)
        tensor = tensor.operands[0]
    layout: Layout | None = Layout.dense(tensor.dims)
    for view in reversed(chain):
        assert view.primitive.layout is not None
        layout = layout and view.primitive.layout(layout, **view.attrs)
    return layout


def fills_memory(tensor: Tensor) -> bool:
    """Whether reading it loads new memory for each element, unlike a broadcast or an `iota`."""
    base = base_of(tensor)
    is_as_large = base.lead == tensor.lead and base.row_size >= tensor.row_size
    return is_as_large and base.kind is not Kind.GENERATED
