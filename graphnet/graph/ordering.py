"""The topological sort that orders a graph's nodes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import Any, TypeVar

T = TypeVar("T", bound=Hashable)


def topological_order(predecessors: Mapping[T, Iterable[T]], key: Callable[[T], Any]) -> list[T]:
    """Each item after its predecessors. Of those that are ready, the least by `key` goes first.

    Ties keep the order of `predecessors`. A cycle raises `graphlib.CycleError`.
    networkx has this sort too, but importing it would delay every first prediction by 0.1 s.
    """
    sorter, numbers = TopologicalSorter(predecessors), {x: at for at, x in enumerate(predecessors)}
    sorter.prepare()
    ready: list[tuple[Any, int, T]] = []
    order = []
    while sorter.is_active():
        for item in sorter.get_ready():
            heappush(ready, (key(item), numbers[item], item))
        order.append(heappop(ready)[-1])
        sorter.done(order[-1])
    return order
