"""Checks the rules that transforms and code generators rely on."""

from collections.abc import Iterable, Iterator

from graphnet.errors import PluginError
from graphnet.ir.dtypes import FLOATS
from graphnet.ir.primitive import Kind
from graphnet.ir.tensor import Tensor

_ANY_TYPE = ("cast", "copy", "where", "with_derivative", "logical_and", "logical_or")
_LEAVING_A_LOOP = ("loop", "stack", "final", "after")


def verify(tensors: Iterable[Tensor], results: Iterable[Tensor]) -> None:
    """Raises PluginError, with the node's name, for the first tensor that breaks a rule."""
    violations = ((tensor, violation) for tensor in tensors for violation in _violations(tensor))
    escaped = ((x, "a value of a scan's body is used outside it") for x in results if x.loop)
    for tensor, violation in (*violations, *escaped):
        raise PluginError(f"node {tensor.origin!r} is not valid at {tensor!r}: {violation}")


def _violations(tensor: Tensor) -> Iterator[str]:
    if tensor.kind is Kind.ELEMENTWISE and tensor.op != "with_derivative":
        yield from _elementwise_violations(tensor)
    elif tensor.kind in (Kind.GATHER, Kind.SCATTER):
        if tensor.operands[1].dtype not in ("int32", "int64"):
            yield f"its indices are {tensor.operands[1].dtype}"
    elif tensor.kind is Kind.REDUCE and tensor.dtype in ("bool", "bfloat16"):
        yield f"there is no arithmetic on {tensor.dtype}"
    elif tensor.kind is Kind.PRODUCT:
        dtypes = [x.dtype for x in tensor.operands]
        if not set(dtypes) <= set(FLOATS) and dtypes != ["uint8", "int8"]:
            yield "a product needs floats, or uint8 and int8"

    # Curvature and MPI assume that only a reduction over the rows combines different rows.
    indexes_rows = tensor.op == "take_rows" or tensor.kind is Kind.ATTENTION
    if len(leads := {x.lead for x in tensor.operands} - {None}) > 1 and not indexes_rows:
        yield f"it mixes the rows of {sorted(map(str, leads))}"
    if tensor.loop and tensor.attrs.get("over_rows"):
        yield "a scan's body cannot reduce over the rows"
    if tensor.loop and tensor.kind is Kind.HOST:
        yield "a scan's body cannot call Python"
    inner = {x.loop for x in tensor.operands} - {None, tensor.loop}
    if inner and tensor.op not in _LEAVING_A_LOOP:
        yield "it reads a value of another scan's body"


def _elementwise_violations(tensor: Tensor) -> Iterator[str]:
    operands = tensor.operands
    if any(x.dims != tensor.dims for x in operands):
        yield "its operands differ in shape"
    if tensor.op == "where":
        condition, *_ = operands
        operands = operands[1:]
        if condition.dtype != "bool":
            yield f"its condition is {condition.dtype}"
    if len(dtypes := {x.dtype for x in operands}) > 1 and tensor.op != "uniform_at":
        yield f"its operands are {' and '.join(sorted(dtypes))}"
    elif dtypes & {"bool", "bfloat16"} and tensor.op not in _ANY_TYPE:
        yield f"there is no arithmetic on {operands[0].dtype}"
