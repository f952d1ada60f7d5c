"""The compiler's cost model. Work is counted in scalar instructions."""

from collections import defaultdict
from math import prod
from typing import NamedTuple

from graphnet.ir import Kind
from graphnet.schedule.attention import term_count
from graphnet.schedule.nest import Nest
from graphnet.schedule.nest_builder import nest_of
from graphnet.schedule.schedule import Schedule

_TERMS_PER_INSTRUCTION = 2  # A product's multiply-add costs about half of one.
_WEIGHT_FETCH = 3  # what it costs to bring a weight from memory


class Work(NamedTuple):
    """An estimate of the time of a kernel or a node, in scalar instructions."""

    products: int = 0  # matrix products and convolutions, with the fetching of their weights
    attention: int = 0  # the two products between positions
    elementwise: int = 0  # everything else


def work_of(nest: Nest, capacity: int) -> Work:
    """The work of a nest whose lead counts `capacity` rows or tokens."""
    cells = prod(nest.extents) * (capacity if nest.batched else 1)
    elementwise = (len(nest.instructions) + len(nest.outputs)) * cells
    if not nest.product:
        return Work(elementwise=elementwise)
    k = prod(depth.extent for depth in nest.product.depths)
    k *= capacity if nest.product.over_rows else 1
    for_each_term = cells // _TERMS_PER_INSTRUCTION + nest.extents[-1] * _WEIGHT_FETCH
    return Work(products=k * for_each_term, elementwise=elementwise)


def work_by_node(schedule: Schedule, rows: int) -> dict[str, Work]:
    """The work of one run. A fused kernel counts for the node of its product, or its last."""
    found: defaultdict[str, list[Work]] = defaultdict(list)
    for kernel in (each for each in schedule.each_run if not each.calls_host):
        main = next((x for x in kernel.tensors if x.kind is Kind.PRODUCT), kernel.tensors[-1])
        if kernel.attends:
            work = Work(attention=term_count(kernel.tensors[0]) * rows // _TERMS_PER_INSTRUCTION)
        else:
            nest, _ = nest_of(kernel)
            work = work_of(nest, schedule.capacity_of(nest.lead, rows))
        found[main.origin] += [work] * (kernel.loop.length if kernel.loop else 1)
    return {node: Work(*map(sum, zip(*each, strict=True))) for node, each in found.items()}
