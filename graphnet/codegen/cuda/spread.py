"""Sums whose terms land all over the result, as in padding, overlapping windows and scatters.

Atomic additions would sum in a different order each time. So each element of the result belongs to
one thread, which finds the terms for it.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from graphnet.codegen.cuda.body import Body
from graphnet.codegen.cuda.elementwise import type_name
from graphnet.codegen.cuda.sweep import blocks_for
from graphnet.codegen.cuda.task import Argument, Task, size_of
from graphnet.schedule.nest import Nest

_SCATTER_THREADS = 2**16


def spread_task(nest: Nest, arguments: Sequence[Argument], capacity: int) -> Task:
    """Each thread solves `Σ index · stride = element` for the indices, longest stride first."""
    body = Body(nest, capacity)
    [output] = body.nest.accumulators
    extents, signed = body.extents, output.access.strides
    strides = [abs(stride) or 1 for stride in signed]  # Only a loop of size 1 has no stride.
    axes = sorted(range(len(extents)), key=lambda x: (x >= nest.batched, -strides[x]))
    # A loop that runs backward is counted from its other end.
    backward = [axis for axis in axes if signed[axis] < 0]
    origin = output.access.offset - sum((extents[axis] - 1) * strides[axis] for axis in backward)
    blocks = blocks_for(output.row_size * (capacity if output.batched else 1))

    body.compute()
    with body.for_each(body.times_rows(output.row_size, output.batched), blocks):
        body.line(f"{type_name(output.dtype)} total = 0;")
        with ExitStack() as loops:
            left = f"(k - {origin})"  # what the remaining loops have to cover
            loops.enter_context(body.block(f"if (k >= {origin})"))
            for place, axis in enumerate(axes):
                stride, j = strides[axis], f"j{axis}"
                reach = sum((extents[x] - 1) * strides[x] for x in axes[place + 1 :])
                first = f"{left} > {reach} ? ({left} - {reach} - 1) / {stride} + 1 : 0"
                goes_on = f"{j} * {stride} <= {left} && {j} < {body.count([axis])}"
                loops.enter_context(body.block(f"for (index {j} = {first}; {goes_on}; ++{j})"))
                body.enter(axis, f"{extents[axis] - 1} - {j}" if axis in backward else j)
                body.line(f"const index left{axis} = {left} - {j} * {stride};")
                left = f"left{axis}"
            body.compute_and_store()
            body.line(f"total = add(total, v{output.value});")
        body.line(f"a{output.access.argument}[k] = total;")
    return body.task(blocks, arguments)


def scatter_task(nest: Nest, arguments: Sequence[Argument], capacity: int) -> Task:
    """Each thread owns one column of some entries. It scans all indices for those entries."""
    body = Body(nest, capacity)
    [output] = body.nest.accumulators
    access, lookup = output.access, output.access.lookup
    assert lookup is not None
    kept = access.axes
    scanned = [axis for axis in range(len(nest.extents)) if axis not in kept]
    columns = size_of(body.extents, kept)
    owners = max(1, min(lookup.size, _SCATTER_THREADS // columns))
    blocks = blocks_for(columns * owners)
    count = body.count(kept)
    element = body.element(access._replace(lookup=None), f"entry * {lookup.stride}")

    body.compute()
    with body.for_each(f"{count} * {owners}", blocks):
        body.line(f"const index owner = k / ({count}), column = k % ({count});")
        body.unravel("column", kept)
        body.line(f"for (index entry = owner; entry < {lookup.size}; entry += {owners})")
        body.line(f"  {element} = 0;")
        with body.block(f"for (index r = 0; r < {body.count(scanned)}; ++r)"):
            body.unravel("r", scanned)
            body.compute(only=lookup.instruction)
            body.line(f"const index entry = {body.entry(access)};")
            with body.block(f"if (entry % {owners} == owner)"):
                body.compute_and_store()
                body.line(f"{element} = add({element}, v{output.value});")
    return body.task(blocks, arguments)
