"""Turns loops, and sums of pads, into writes to parts of buffers.

A concat is a sum of pads, and so is the gradient of several slices of one tensor. Written into one
buffer, they take memory and time in proportion to the result, however many parts there are.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np

from graphnet.ir import Dims, Kind, Loop, Tensor, apply, attributed_to, with_operands
from graphnet.ir.primitives.views import slices
from graphnet.transforms import Program
from graphnet.transforms.loops import carries_and_nexts

_Region = tuple[Dims, Dims, Dims]  # the starts, steps and dims of a part within its buffer

_numbers = count()


def with_buffers(program: Program) -> Program:
    """Rewrites them with the primitives `empty`, `place` and `after`."""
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
            new[tensor] = with_operands(tensor, operands) if made is None else made
    return program.substituted(new)


def _terms(total: Tensor, inner: set[Tensor]) -> Iterator[Tensor]:
    """The terms of a sum, in order. `inner` has the additions that are only a part of one."""
    unvisited = list(total.operands[::-1])
    while unvisited:
        if (tensor := unvisited.pop()) in inner:
            unvisited += tensor.operands[::-1]
        else:
            yield tensor


def _joined_sum(terms: list[Tensor], is_fixed: bool) -> Tensor | None:
    """A sum in which the pads share buffers. None if it has fewer than two pads."""
    pads = [x for x in terms if x.op == "pad"]
    if len(pads) < 2:
        return None
    # Parts that go to the same region are added before they are padded.
    parts: dict[_Region, Tensor] = {}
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


def _without_overlap(regions: Sequence[_Region], dims: Dims) -> list[list[_Region]]:
    """Sorts the regions into a few groups, within each of which no two overlap."""
    groups: list[list[_Region]] = []
    covered: list[np.ndarray] = []  # for each group, the elements that its regions cover
    for region in regions:
        index = slices(*region)
        at = next((at for at, mask in enumerate(covered) if not mask[index].any()), len(groups))
        if at == len(groups):
            groups.append([])
            covered.append(np.zeros((1, *dims), bool))
        groups[at].append(region)
        covered[at][index] = True
    return groups


def _joined(parts: dict[_Region, Tensor], dims: Dims, is_fixed: bool) -> Tensor:
    """Writes parts that do not overlap into a new buffer."""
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
    """Writes each next value into its carry. A view is copied first, since it may read a carry."""
    loop, half = tensor.attrs["of"], len(carries_and_nexts(tensor)[0])
    writes = [
        _place(apply("copy", x) if x.kind is Kind.VIEW else x, carry.operands[0], loop)
        for carry, x in zip(operands[:half], operands[half:], strict=True)
    ]
    return apply("after", apply("constant", value=0.0), *operands[:half], *writes, loop=None)


def _stack(tensor: Tensor, value: Tensor, node: Tensor) -> Tensor:
    """Writes each iteration's value into a buffer. A concat's parts are written there directly."""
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
