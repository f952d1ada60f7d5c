"""Divides a nest's outputs among passes, each of which maps work to threads in one way."""

from collections.abc import Callable, Hashable, Sequence

from graphnet.codegen.cuda.spread import scatter_task, spread_task
from graphnet.codegen.cuda.sweep import sweep_tasks
from graphnet.codegen.cuda.task import Argument, Scratch, Task
from graphnet.schedule.nest import Nest, Output


def nest_tasks(
    nest: Nest, arguments: Sequence[Argument], capacity: int, scratch: Callable[[int], Scratch]
) -> list[Task]:
    """Most nests need one pass. In others, each pass computes afresh the values that it needs."""
    stores: list[Output] = []
    groups: dict[Hashable, list[Output]] = {}
    for output in nest.outputs:
        if not _fills_result(nest, output):
            groups[output] = [output]
        elif output.combine == "store" or all(output.access.strides):  # one term a result
            stores.append(output._replace(combine="store"))
        else:
            groups.setdefault(tuple(output.access.axes), []).append(output)
    passes = list(groups.values()) or [[]]
    passes[-1] += stores  # Last, since they may overwrite an array that the others read.

    tasks = []
    for outputs in filter(None, passes):
        part = nest._replace(outputs=tuple(outputs))
        if _fills_result(nest, outputs[0]):
            tasks += sweep_tasks(part, arguments, capacity, scratch)
        else:
            make = scatter_task if outputs[0].access.lookup else spread_task
            tasks.append(make(part, arguments, capacity))
    return tasks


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
