"""Orders a model's units, heads and blocks by loss for each unit of time, and cuts along that."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection

import numpy as np

import graphnet as gn
from graphnet_passes.compress.blocks import depends_only_on, find_blocks, without_blocks
from graphnet_passes.obd.ranking import Ranker
from graphnet_passes.obd.structured.base import unheld
from graphnet_passes.obd.structured.least_squares import measure
from graphnet_passes.obd.structured.order import Family, cheapest_first, families
from graphnet_passes.obd.structured.ranking import without_units
from graphnet_passes.obd.structured.saliency import UnitSaliency, summed
from graphnet_passes.statistics import Array

_VECTOR = 16  # Widths are multiples of this, which fills the widest vectors.
_STEPS_A_LAYER = 48
_WEIGHT_COST = (
    2  # In a batch of 16 rows, reading a weight takes as long as so many multiplications.
)
_ROWS_FOR_A_MEAN = 16


class Cuts:
    """The order is worked out only as far as a cut needs it. `chosen` names the layers to cut."""

    def __init__(self, model: gn.Model, sample: gn.Dataset, chosen: Collection[str]):
        self._model, self._sample, self._graph = model, sample, model.layers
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

        blocks, layers = find_blocks(self._graph), units.layers
        self._blocks = {
            family.layers: (family, block)
            for family in families(units, removable)
            if all(np.isin(layers[name], family.units).all() for name in family.layers)
            for block in reversed(blocks)
            if depends_only_on(self._graph, block, family.layers)
        }
        self._blocks_left = Counter(self._kind(layers) for layers in self._blocks)
        arrays = self._graph.arrays
        sizes = {x.weight: np.broadcast_to(_WEIGHT_COST, arrays[x.weight].dims) for x in readers}
        self._traffic = summed(units, sizes)
        self._whole = units.work_without([]) + self._traffic.sum() or 1.0
        saliencies = UnitSaliency(units, saliency, model.weights, self._regressions)
        savings = (units.work + self._traffic).clip(1)
        self._steps = cheapest_first(units, removable, saliencies, savings, self._step_size)
        self._removed: list[Array] = [np.empty(0, np.intp)]  # by each step
        self.shares = [1.0]  # of the cost, that is left after each step

    def steps_to(self, share: float) -> int:
        """The fewest steps that leave at most this share of the cost; failing that, all."""
        while self.shares[-1] > share and (step := next(self._steps, None)):
            self._removed.append(step.units)
            removed = np.concatenate(self._removed)
            traffic = self._traffic.sum() - self._traffic[removed].sum()
            self.shares.append((self._units.work_without(removed) + traffic) / self._whole)
            self._blocks_left = Counter(
                self._kind(layers)
                for layers, (family, _) in self._blocks.items()
                if not np.isin(family.units, removed).all()
            )
        return min(bisect_left(self.shares, -share, key=lambda x: -x), len(self.shares) - 1)

    def after(self, steps: int) -> gn.Model:
        """The smaller model, refitted."""
        removed = np.concatenate(self._removed[: steps + 1])
        emptied = [each for each in self._blocks.values() if np.isin(each[0].units, removed).all()]
        # A block keeps one unit that nothing reads, for as long as its constant is being measured.
        last = [family.units[0] for family, _ in emptied]
        removed = self._units.allowed(removed[~np.isin(removed, last)])
        model = without_units(self._model, self._units, removed, self._regressions, None, last)
        rows = self._sample.take(slice(_ROWS_FOR_A_MEAN))
        return without_blocks(model, [block for _, block in emptied], rows)

    def _step_size(self, family: Family, left: int, spare: int) -> int:
        """Down to the next width that fills vectors. A block can go, but not its kind's last."""
        count, first = len(family.units), family.layers[0]
        is_head = self._kind(family.layers) == "attention"
        is_head |= self._graph.shapes[first][-1] >= _VECTOR * count
        least = 1 if is_head or count < 2 * _VECTOR else _VECTOR
        if left <= least:
            is_block = family.layers in self._blocks
            return left if is_block and self._blocks_left[self._kind(family.layers)] > 1 else 0
        stride = least * max(count // (least * _STEPS_A_LAYER), 1)
        return min((left - 1) % (stride if left > stride else least) + 1, spare)

    def _kind(self, layers: tuple[str, ...]) -> str:
        return self._graph[layers[0]].op
