"""What a model's units cost in time, by the compiler's estimate for each node."""

from collections import Counter
from collections.abc import Iterator
from math import prod

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Array

_INT8_LANES = 4  # An instruction multiplies so many int8 numbers in the place of one float.


class CostModel:
    """Each part of a node's work shrinks with the share of units that is left on each of its axes.

    The work is that of predicting `rows` rows; with `in_int8`, after `quantize`.
    """

    def __init__(self, model: gn.Model, units: gn.UnitMap, rows: int, in_int8: bool):
        work = model.costs.work(rows)
        self._parts = list(_parts(work, units, _INT8_LANES if in_int8 else 1))
        self._whole = sum(cost for cost, _ in self._parts) or 1.0
        self._count = units.count

    @property
    def savings(self) -> Array:
        """For each unit, the share of the time that it alone takes. None is 0."""
        savings = np.zeros(self._count + 1)  # The last is for -1, which is no unit.
        for cost, axes in self._parts:
            for units in axes:
                np.add.at(savings, units, cost / len(units))
        return np.asarray(savings[:-1].clip(1) / self._whole)

    def share_left(self, removed: Array) -> float:
        """The share of the time that is left without these units."""
        stays = np.ones(self._count + 1, bool)
        stays[removed] = False
        left = (cost * prod(stays[x].mean() for x in axes) for cost, axes in self._parts)
        return float(sum(left) / self._whole) if self._parts else 1.0


def _parts(
    work: dict[str, gn.Work], units: gn.UnitMap, lanes: int
) -> Iterator[tuple[float, list[Array]]]:
    """Amounts of work, each with the axes that can make it smaller."""
    totals: Counter[tuple[str, bool]] = Counter()
    for product in units.products:
        totals[product.node, product.is_attention] += round(product.multiplications) + 1
    for product in units.products:
        own = work.get(product.node, gn.Work())
        cost = own.attention if product.is_attention else own.products / lanes
        share = product.multiplications / totals[product.node, product.is_attention]
        yield cost * share, [axis for axis in product.axes if axis.max() >= 0]
    layers = units.layers
    for node, own in work.items():
        axes = [layers[node]] if node in layers else units.of_node(node)
        yield own.elementwise, [axis for axis in axes if axis.max() >= 0]
