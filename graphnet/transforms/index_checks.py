"""Makes the guard fail, and name the node, when a computed index is out of range."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import nan

from graphnet import math
from graphnet.graph import Trace
from graphnet.graph.indices import is_checked_in_data
from graphnet.ir import Tensor, ancestors, apply, attributed_to, constant
from graphnet.ir.dtypes import FLOATS
from graphnet.transforms.program import FAULT, Program


def with_index_checks(
    program: Program, traced: Trace, differentiated: Iterable[Tensor] = ()
) -> Program:
    """Adds a result for each check, which counts the bad indices and is named by its message.

    It checks the look-ups that the forward results and the `differentiated` values depend on.
    """
    tensors = ancestors([*program.forward.values(), *differentiated])
    loops = {x.attrs["of"]: x for x in tensors if x.op == "loop"}
    counts: dict[str, Tensor] = {}
    for node, indices, size, must_be_whole in _limits(tensors, traced):
        with attributed_to(node):
            is_valid = (indices >= 0) & (indices < size)
            if must_be_whole and indices.dtype in FLOATS:
                is_valid &= math.equal(indices, math.floor(indices))
            bad = math.where(is_valid, 0.0, 1.0)
            if bad.loop:
                bad = apply("stack", bad, loops[bad.loop], of=bad.loop)
            name = f"{FAULT}node {node!r} got an index that is no whole number from 0 to {size - 1}"
            counts[name] = counts[name] + bad.sum() if name in counts else bad.sum()
    if not counts:
        return program
    with attributed_to("(guard)"):
        guard = sum(program.guards, math.where(sum(counts.values(), constant(0)), nan, 0))
    return replace(program, forward={**program.forward, **counts}, guard=guard)


def _limits(tensors: list[Tensor], traced: Trace) -> Iterator[tuple[str, Tensor, int, bool]]:
    """Yields each check as its node, the indices, their bound, and whether they must be whole.

    The checks that ops have asked for come first, and then one for every other look-up.
    """
    needed, asked = set(tensors), set()
    for node, ctx in traced.contexts.items():
        for indices, size in ctx.index_limits:
            asked.add((indices, size))
            if indices in ctx.signed_indices:
                continue  # Its look-up is checked below, after negative indices have been wrapped.
            if indices in needed and not is_checked_in_data(indices):
                yield node, indices, size, True
    for take in (tensor for tensor in tensors if tensor.op == "take"):
        table, indices = take.operands
        given = indices.operands[0] if indices.op == "cast" else indices
        if asked.isdisjoint([(indices, table.dims[0]), (given, table.dims[0])]):
            yield take.origin, given, table.dims[0], False
