"""Turns loops, and sums of pads that do not overlap, into writes to parts of buffers.

A concat is a sum of pads, and so is the gradient of several slices of one tensor. Written into one
buffer, they take memory and time in proportion to the result.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np

from graphnet.ir import Dims, Kind, Loop, Tensor, apply, attributed_to
from graphnet.ir.primitives.views import slices
from graphnet.transforms import Program
from graphnet.transforms.loops import carries_and_nexts

_numbers = count()


def with_buffers(program: Program) -> Program:
    uses = Counter(x for tensor in program.tensors for x in tensor.operands)
    uses.update(program.roots)
    # An addition that only another addition reads is a part of that one's sum.
    inner = {
        x
        for tensor in program.tensors
        for x in tensor.operands
        if tensor.op == x.op == "add" and uses[x] == 1
    }
    new: dict[Tensor, Tensor] = {}
    for tensor in program.tensors:
        operands = tuple(new[x] for x in tensor.operands)
        with attributed_to(tensor.origin):
            made = _LOOP_RULES[tensor.op](tensor, *operands) if tensor.op in _LOOP_RULES else None
            if tensor.op == "add" and tensor not in inner:
                terms = [new[x] for x in _terms(tensor, inner)]
                made = _joined_sum(terms, is_fixed=tensor in program.fixed)
            if made is None and operands != tensor.operands:
                made = apply(tensor.op, *operands, **tensor.attrs)
        new[tensor] = tensor if made is None else made
    return program.mapped(new.__getitem__, new.__getitem__)


def _terms(total: Tensor, inner: set[Tensor]) -> Iterator[Tensor]:
    unvisited = list(total.operands[::-1])
    while unvisited:
        if (tensor := unvisited.pop()) in inner:
            unvisited += tensor.operands[::-1]
        else:
            yield tensor


def _joined_sum(terms: list[Tensor], is_fixed: bool) -> Tensor | None:
    pads = [x for x in terms if x.op == "pad"]
    if len(pads) < 2:
        return None
    # Parts that go to one place are added while they are small.
    parts: dict[tuple[Dims, Dims, Dims], Tensor] = {}
    for pad in pads:
        [part] = pad.operands
        key = pad.attrs["starts"], pad.attrs["steps"], part.dims
        parts[key] = parts[key] + part if key in parts else part
    layers = _without_overlap(list(parts), pads[0].dims)
    joined = [
        _joined({key: parts[key] for key in layer}, pads[0].dims, is_fixed) for layer in layers
    ]
    first, *others = joined + [x for x in terms if x.op != "pad"]
    return sum(others, first)


def _without_overlap(
    places: Sequence[tuple[Dims, Dims, Dims]], dims: Dims
) -> list[list[tuple[Dims, Dims, Dims]]]:
    """Sorts the places into few groups, within each of which no two overlap."""
    layers: list[tuple[list[tuple[Dims, Dims, Dims]], np.ndarray]] = []
    for place in places:
        region = slices(*place)
        layer = next((each for each in layers if not each[1][region].any()), None)
        if layer is None:
            layers.append(layer := ([], np.zeros((1, *dims), bool)))
        layer[0].append(place)
        layer[1][region] = True
    return [members for members, _ in layers]


def _joined(parts: dict[tuple[Dims, Dims, Dims], Tensor], dims: Dims, is_fixed: bool) -> Tensor:
    values = list(parts.values())
    lead = next((x.lead for x in values if x.lead), None)
    loop = next((x.loop for x in values if x.loop), None)
    has_gaps = sum(x.row_size for x in values) < np.prod(dims)
    buffer = _empty(values[0], dims, lead, gaps=tuple(parts) if has_gaps else (), fixed=is_fixed)
    writes = []
    for (starts, steps, _), part in parts.items():
        with attributed_to(part.origin):
            source = apply("repeat", part, lead=lead) if part.lead != lead else part
            writes.append(_place(source, buffer, loop, starts, steps))
    return apply("after", buffer, *writes, loop=loop)


def _empty(like: Tensor, dims: Dims, lead: str | None, **attrs: object) -> Tensor:
    return apply("empty", dims=dims, dtype=like.dtype, lead=lead, number=next(_numbers), **attrs)


def _place(
    value: Tensor, buffer: Tensor, loop: Loop | None, starts: Dims = (), steps: Dims = ()
) -> Tensor:
    starts, steps = starts or (0,) * len(value.dims), steps or (1,) * len(value.dims)
    return apply("place", value, buffer, starts=starts, steps=steps, dims=buffer.dims, loop=loop)


def _carry(tensor: Tensor, start: Tensor) -> Tensor:
    buffer = _empty(start, start.dims, start.lead, carries=True)
    return apply("after", buffer, _place(start, buffer, None), loop=tensor.loop)


def _loop(tensor: Tensor, *operands: Tensor) -> Tensor:
    """Writes each next value into its carry. A view is copied first, as it may show a carry."""
    loop, half = tensor.attrs["of"], len(carries_and_nexts(tensor)[0])
    writes = [
        _place(apply("copy", x) if x.kind is Kind.VIEW else x, carry.operands[0], loop)
        for carry, x in zip(operands[:half], operands[half:], strict=True)
    ]
    return apply("after", apply("constant", value=0.0), *operands[:half], *writes, loop=None)


def _stack(tensor: Tensor, value: Tensor, node: Tensor) -> Tensor:
    """The parts of a concat are stacked as they are made, and not copied from it."""
    buffer, loop = _empty(value, tensor.dims, tensor.lead), tensor.attrs["of"]
    if value.op == "after" and value.operands[0].attrs.get("gaps") == ():
        parts = ((x.operands[0], x.attrs["starts"], x.attrs["steps"]) for x in value.operands[1:])
        writes = [_place(part, buffer, loop, starts, steps) for part, starts, steps in parts]
    else:
        writes = [_place(value, buffer, loop)]
    return apply("after", buffer, *writes, node, loop=None)


def _final(tensor: Tensor, carry: Tensor, node: Tensor) -> Tensor:
    return apply("after", carry.operands[0], node, loop=None)


_LOOP_RULES: dict[str, Callable[..., Tensor]] = {
    "carry": _carry,
    "loop": _loop,
    "stack": _stack,
    "final": _final,
}
