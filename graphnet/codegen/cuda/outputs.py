"""Groups a nest's outputs by how their work maps to threads, and makes tasks for each group."""

from collections.abc import Callable, Hashable, Sequence
from math import prod

from graphnet.codegen.cuda.spread import scatter_task, spread_task
from graphnet.codegen.cuda.sweep import reals_for, sweep_tasks
from graphnet.codegen.cuda.task import Argument, Scratch, Task, size_of
from graphnet.codegen.long_sums import may_drift
from graphnet.schedule.nest import Access, Instruction, Nest, Output


def nest_tasks(
    nest: Nest, arguments: Sequence[Argument], capacity: int, scratch: Callable[[int], Scratch]
) -> list[Task]:
    """Most nests have one group. With several, each recomputes the values that it needs."""
    stores: list[Output] = []
    groups: dict[Hashable, list[Output]] = {}
    for output in nest.outputs:
        if not _fills_result(nest, output):
            groups[output] = [output]
        # Each result has a single term.
        elif output.combine == "store" or all(output.access.strides):
            stores.append(output._replace(combine="store"))
        else:
            groups.setdefault(tuple(output.access.axes), []).append(output)
    passes = list(groups.values()) or [[]]
    # Stores come last, since they may overwrite an array that the others read.
    passes[-1] += stores

    tasks = []
    for outputs in filter(None, passes):
        part = nest._replace(outputs=tuple(outputs))
        if _fills_result(nest, outputs[0]):
            tasks += sweep_tasks(part, arguments, capacity, scratch)
        elif outputs[0].access.lookup:
            tasks += _scatter_tasks(part, arguments, capacity, scratch)
        else:
            tasks.append(spread_task(part, arguments, capacity))
    return tasks


def _scatter_tasks(
    nest: Nest, arguments: Sequence[Argument], capacity: int, scratch: Callable[[int], Scratch]
) -> list[Task]:
    """If an entry may get too many terms for float32, it is summed in float64 and then copied."""
    [output], extents = nest.accumulators, nest.full_extents(capacity)
    if not may_drift(output, prod(extents) // size_of(extents, output.access.axes)):
        return [scatter_task(nest, arguments, capacity)]
    wide = output._replace(access=output.access._replace(argument=len(arguments), dtype="float64"))
    size = output.row_size * (capacity if output.batched else 1)
    arguments = [*arguments, scratch(reals_for(size, wide))]
    summing = nest._replace(outputs=tuple(wide if x == output else x for x in nest.outputs))
    load = Instruction(
        "load", (), Access(wide.access.argument, (1,), dtype="float64"), dtype="float64"
    )
    result = Access(output.access.argument, (1,), dtype=output.dtype)
    store = output._replace(combine="store", value=0, access=result)
    copying = Nest(
        (output.row_size,), output.batched, (load,), (store,), len(arguments), lead=nest.lead
    )
    return [
        scatter_task(summing, arguments, capacity),
        *sweep_tasks(copying, arguments, capacity, scratch),
    ]


def _fills_result(nest: Nest, output: Output) -> bool:
    """Whether the loops that move the output reach each of its elements exactly once."""
    if output.combine == "store":
        return True
    access, covered = output.access, 1
    steps = ((abs(access.strides[axis]), nest.extents[axis]) for axis in access.axes)
    for stride, extent in sorted(steps):
        if stride != covered:
            return False
        covered *= extent
    return covered == output.row_size and access.lookup is None
