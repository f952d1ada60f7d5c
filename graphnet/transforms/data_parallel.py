"""Lets MPI ranks share a batch, by adding an all-reduce after each reduction over the rows.

A rank's own result of such a reduction is called a partial. Partials are all-reduced in rounds,
with one buffer for each round, and each as late as possible. So there are only as many rounds as
the longest chain of partials needs, and all the gradients go in the last.
"""

from collections import defaultdict
from dataclasses import replace
from math import gcd

from graphnet.ir import Tensor, ancestors, apply, attributed_to
from graphnet.transforms.program import Program

_WIDEST_VECTOR = 16  # elements


def with_all_reduces(program: Program) -> Program:
    """`program` must have been simplified, so that its sums over rows are final."""
    tensors = program.tensors
    rounds = _rounds(tensors)
    own: dict[Tensor, Tensor] = {}  # each partial, as this rank computes it
    whole: dict[Tensor, Tensor] = {}  # each tensor, with its value for the whole batch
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
            if partials := buckets[number, combine]:
                # In this order, as many as possible start on a vector's boundary.
                partials.sort(key=lambda part: -gcd(part.row_size, _WIDEST_VECTOR))
                whole.update(
                    zip(partials, _bucket([own[x] for x in partials], combine), strict=True)
                )

    shared = program.substituted(whole)
    if not (program.reverse or program.guards):
        return shared
    # The loss is all-reduced with the gradients, so the forward phase ends with its partials.
    last = max(rounds.values(), default=0)
    ends = [own[x] for x in ancestors(program.forward.values()) if rounds.get(x) == last]
    forward = {f"part/{number}": part for number, part in enumerate(ends)}
    return replace(shared, forward=forward, reverse=shared.results)


def _rounds(tensors: list[Tensor]) -> dict[Tensor, int]:
    """For each partial, the last round in which it can be all-reduced."""
    waiting: defaultdict[Tensor, int] = defaultdict(int)  # the longest chain of partials after it
    for tensor in reversed(tensors):
        for operand in tensor.operands:
            waiting[operand] = max(waiting[operand], waiting[tensor] + _is_partial(tensor))
    partials = list(filter(_is_partial, tensors))
    last = max((waiting[part] for part in partials), default=0)
    return {part: last - waiting[part] for part in partials}


def _stages(tensors: list[Tensor], rounds: dict[Tensor, int]) -> list[list[Tensor]]:
    """Groups the tensors by the first round before which they can be computed."""
    stages: list[list[Tensor]] = [[] for _ in range(max(rounds.values(), default=0) + 2)]
    known_from: dict[Tensor, int] = {}
    for tensor in tensors:
        stage = max((known_from[operand] for operand in tensor.operands), default=0)
        stages[stage].append(tensor)
        known_from[tensor] = rounds[tensor] + 1 if tensor in rounds else stage
    return stages


def _bucket(partials: list[Tensor], combine: str) -> list[Tensor]:
    """All-reduces the partials in one buffer, and returns a view of it for each."""
    first, *others = {part.origin for part in partials}
    with attributed_to("(ranks)" if others else first):
        buffer = apply("all_reduce", *(part.astype(float) for part in partials), combine=combine)
    views, start = [], 0
    for part in partials:
        with attributed_to(part.origin):
            view = buffer[start : start + part.row_size].with_dims(part.dims)
            views.append(view.astype(part.dtype))
        start += part.row_size
    return views


def _is_partial(tensor: Tensor) -> bool:
    return bool(tensor.attrs.get("over_rows"))
