"""Lets ranks share a batch: whatever combines rows is followed by an all-reduce.

Each rank's result of such a reduction is a *part*. Parts are all-reduced in rounds, with one
buffer a round, and each as late as it can be. So the rounds are as few as the longest chain of
parts allows, and the gradients, on which no other part depends, all go in the last.
"""

from collections import defaultdict
from dataclasses import replace
from math import gcd

from graphnet.ir import Tensor, ancestors, apply, attributed_to
from graphnet.transforms.program import Program

_WIDEST_VECTOR = 16  # elements


def with_all_reduces(program: Program) -> Program:
    """`program` has been simplified, so that its sums over rows are final."""
    tensors = program.tensors
    rounds = _rounds(tensors)
    own: dict[Tensor, Tensor] = {}  # each part, as this rank computes it
    whole: dict[Tensor, Tensor] = {}
    buckets = defaultdict(list)
    for number, stage in enumerate(_stages(tensors, rounds)):
        for tensor in stage:
            with attributed_to(tensor.origin):
                made = apply(tensor.op, *(whole[x] for x in tensor.operands), **tensor.attrs)
            if tensor in rounds:
                own[tensor] = made
                buckets[rounds[tensor], "max" if tensor.op == "max" else "sum"].append(tensor)
            else:
                whole[tensor] = made
        for combine in ("sum", "max"):
            if parts := buckets[number, combine]:
                # In this order, as many as possible start on a vector's boundary.
                parts.sort(key=lambda part: -gcd(part.row_size, _WIDEST_VECTOR))
                whole.update(zip(parts, _bucket([own[x] for x in parts], combine), strict=True))

    shared = program.mapped(whole.__getitem__, whole.__getitem__)
    if not (program.reverse or program.guards):
        return shared
    # The loss is all-reduced with the gradients, so the forward phase now ends with its parts.
    last = max(rounds.values(), default=0)
    ends = [own[x] for x in ancestors(program.forward.values()) if rounds.get(x) == last]
    forward = {f"part/{number}": part for number, part in enumerate(ends)}
    return replace(shared, forward=forward, reverse=shared.results)


def _rounds(tensors: list[Tensor]) -> dict[Tensor, int]:
    """For each part, the last round in which it can be all-reduced."""
    waiting: defaultdict[Tensor, int] = defaultdict(int)  # the longest chain of parts after it
    for tensor in reversed(tensors):
        for operand in tensor.operands:
            waiting[operand] = max(waiting[operand], waiting[tensor] + _is_part(tensor))
    parts = list(filter(_is_part, tensors))
    last = max((waiting[part] for part in parts), default=0)
    return {part: last - waiting[part] for part in parts}


def _stages(tensors: list[Tensor], rounds: dict[Tensor, int]) -> list[list[Tensor]]:
    """What can be computed before the first round, what before the second, and so on."""
    stages: list[list[Tensor]] = [[] for _ in range(max(rounds.values(), default=0) + 2)]
    known_from: dict[Tensor, int] = {}
    for tensor in tensors:
        stage = max((known_from[operand] for operand in tensor.operands), default=0)
        stages[stage].append(tensor)
        known_from[tensor] = rounds[tensor] + 1 if tensor in rounds else stage
    return stages


def _bucket(parts: list[Tensor], combine: str) -> list[Tensor]:
    """Each part over all ranks, as a view of one buffer."""
    first, *others = {part.origin for part in parts}
    with attributed_to("(ranks)" if others else first):
        buffer = apply("all_reduce", *(part.astype(float) for part in parts), combine=combine)
    views, start = [], 0
    for part in parts:
        with attributed_to(part.origin):
            view = buffer[start : start + part.row_size].with_dims(part.dims)
            views.append(view.astype(part.dtype))
        start += part.row_size
    return views


def _is_part(tensor: Tensor) -> bool:
    return bool(tensor.attrs.get("over_rows"))
