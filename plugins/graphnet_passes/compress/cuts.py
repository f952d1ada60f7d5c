"""Orders a model's units, heads and blocks by loss for each unit of time, and cuts along that."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

import graphnet as gn
from graphnet_passes.compress.blocks import depends_only_on, find_blocks, without_blocks
from graphnet_passes.compress.cost_model import CostModel
from graphnet_passes.compress.student import Student
from graphnet_passes.obd.ranking import Ranker
from graphnet_passes.obd.structured.base import unheld
from graphnet_passes.obd.structured.least_squares import Regression, measure
from graphnet_passes.obd.structured.order import Family, Step, cheapest_first, families
from graphnet_passes.obd.structured.ranking import without_units
from graphnet_passes.obd.structured.saliency import UnitSaliency
from graphnet_passes.statistics import Array

_VECTOR = 16  # Widths are multiples of this, which fills the widest vectors.
_STEPS_A_LAYER = 48
_ROWS_FOR_A_MEAN = 16


class Cuts:
    """`chosen` names the layers to cut. `timed_rows` and `in_int8` are for the cost model."""

    def __init__(
        self,
        student: Student,
        sample: gn.Dataset,
        chosen: Collection[str],
        timed_rows: int = 16,
        in_int8: bool = False,
    ):
        self._student, self._sample, model = student, sample, student.model
        self._graph = model.layers
        self._units = units = gn.UnitMap(self._graph)
        readers = [reader for reader in units.readers if reader.reads_units]
        self._regressions = measure(model, units, readers, sample, by_gradient=True)
        removable = unheld(self._graph, units, chosen)
        saliency = {}
        if units.recurrent_weights:
            saliency = Ranker("obd", model).saliencies(model, sample, 0)
        else:  # Nothing would tell what a unit is worth that no product reads.
            read = np.concatenate([[], *(each.units for each in self._regressions)])
            removable &= np.isin(np.arange(units.count), read)

        every, blocks, layers = families(units, removable), find_blocks(self._graph), units.layers
        self._blocks = {
            family.layers: (family, block)
            for family in every
            if all(np.isin(layers[name], family.units).all() for name in family.layers)
            for block in reversed(blocks)
            if depends_only_on(self._graph, block, family.layers)
        }
        self._costs = CostModel(model, units, timed_rows, in_int8)
        savings, weights, orders = self._costs.savings, model.weights, []
        # Each group is ranked to its end before the next, so only its own inverses are in memory.
        for group, regressions in _independent_groups(every, self._regressions):
            saliencies = UnitSaliency(units, saliency, weights, regressions)
            orders.append(list(cheapest_first(units, group, saliencies, savings, self._step_size)))
        merged = heapq.merge(*orders, key=lambda step: step.rise / savings[step.units].sum())
        # A waiting generator would refer back to this object, and so keep its covariances alive.
        self._steps = iter(list(self._sparing_last_blocks(merged)))
        self._removed: list[Array] = [np.empty(0, np.intp)]  # by each step
        self.shares = [student.share]  # of the original's time, that is left after each step

    def steps_to(self, share: float) -> int:
        """The fewest steps that leave at most this share of the time; failing that, all."""
        while self.shares[-1] > share and (step := next(self._steps, None)):
            self._removed.append(step.units)
            left = self._costs.share_left(np.concatenate(self._removed))
            self.shares.append(self._student.share * left)
        return min(bisect_left(self.shares, -share, key=lambda x: -x), len(self.shares) - 1)

    def after(self, steps: int) -> Student:
        """The smaller student, refitted."""
        units, removed = self._units, np.concatenate(self._removed[: steps + 1])
        emptied = [each for each in self._blocks.values() if np.isin(each[0].units, removed).all()]
        # A block keeps one unit that nothing reads, for as long as its constant is being measured.
        last = [family.units[0] for family, _ in emptied]
        removed = units.allowed(removed[~np.isin(removed, last)])
        model = without_units(self._student.model, units, removed, self._regressions, None, last)
        rows = self._sample.take(slice(_ROWS_FOR_A_MEAN))
        model = without_blocks(model, [block for _, block in emptied], rows)
        gone = {name for _, block in emptied for name in block.nodes}
        channels = {
            name: np.compress(~np.isin(units.of_node(name)[-1], removed), kept).tolist()
            for name, kept in self._student.channels.items()
            if name not in gone
        }
        return Student(model, channels, self.shares[steps])

    def _step_size(self, family: Family, left: int, spare: int) -> int:
        """Down to the next width that fills vectors. Only a block can lose its last units."""
        count, first = len(family.units), family.layers[0]
        is_head = self._kind(family.layers) == "attention"
        is_head |= self._graph.shapes[first][-1] >= _VECTOR * count
        least = 1 if is_head or count < 2 * _VECTOR else _VECTOR
        if left <= least:
            return left if family.layers in self._blocks else 0
        stride = least * max(count // (least * _STEPS_A_LAYER), 1)
        return min((left - 1) % (stride if left > stride else least) + 1, spare)

    def _sparing_last_blocks(self, steps: Iterator[Step]) -> Iterator[Step]:
        """Leaves out a step that would remove the last block of its kind."""
        left = {layers: len(family.units) for layers, (family, _) in self._blocks.items()}
        of_kind = Counter(map(self._kind, left))
        for step in steps:
            if step.layers in left:
                left[step.layers] -= len(step.units)
                if not left[step.layers]:
                    of_kind[self._kind(step.layers)] -= 1
                    if not of_kind[self._kind(step.layers)]:
                        continue
            yield step

    def _kind(self, layers: tuple[str, ...]) -> str:
        return self._graph[layers[0]].op


def _independent_groups(
    every: Sequence[Family], regressions: Sequence[Regression]
) -> Iterator[tuple[list[Family], list[Regression]]]:
    """Families that share a layer or a reader are ranked together, with all their readers."""
    import networkx as nx

    links: nx.Graph[object] = nx.Graph()
    owners = {unit: place for place, family in enumerate(every) for unit in family.units.tolist()}
    links.add_edges_from((place, x) for place, family in enumerate(every) for x in family.layers)
    for each in regressions:
        links.add_edges_from((owners[unit], each) for unit in owners.keys() & each.units.tolist())
    for group in nx.connected_components(links):
        places = sorted(place for place in group if isinstance(place, int))
        yield [every[place] for place in places], [each for each in regressions if each in group]
