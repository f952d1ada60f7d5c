"""Recognises an activation by its primitives, so that users' own count too."""

from graphnet.errors import GraphnetError
from graphnet.graph.signatures import input_counts
from graphnet.graph.tracing import forward
from graphnet.ir import Dims, Kind, Tensor, ancestors, apply
from graphnet.plugin import Context, Op

_ALWAYS_LINEAR = frozenset({"add", "subtract", "negate", "copy", "with_derivative", "cast"})


def acts_as_activation(op: Op, name: str, dims: Dims) -> bool:
    """Whether, on one input of `dims`, the op is elementwise, non-linear and not random."""
    if not input_counts(op).allows(1):
        return False
    x = apply("input", name=name, dims=dims, batched=True)
    ctx = Context(name, True, lambda array: apply("array", name=array.name, dims=array.dims))
    try:
        tensors = ancestors([forward(op, ctx, x)])
    except GraphnetError:
        return False  # `dims` are those of its value, which an activation would accept
    varying = {x}
    for tensor in tensors:
        if not varying.isdisjoint(tensor.operands):
            varying.add(tensor)
    steps = varying - {x}
    return (
        all(tensor.op != "uniform" for tensor in tensors)
        and all(step.kind is Kind.ELEMENTWISE for step in steps)
        and not all(_is_linear(step, varying) for step in steps)
    )


def _is_linear(step: Tensor, varying: set[Tensor]) -> bool:
    varies = [operand in varying for operand in step.operands]
    match step.op:
        case "multiply":
            return not all(varies)
        case "divide":
            return not varies[1]
        case "where":
            return not varies[0]
    return step.op in _ALWAYS_LINEAR
