"""Takes the units that have no weight left out of a masked model, so that it trains faster."""

from dataclasses import dataclass, field
from math import prod
from typing import Self

import numpy as np

import graphnet as gn
from graphnet_passes.obd.structured.ranking import without_units
from graphnet_passes.statistics import Array

_WORTH_COMPILING = 0.85  # A smaller model is built once it has at most this share of the work.


@dataclass(frozen=True)
class Compaction:
    """Where the arrays of the compact model lie in those of the full one. JSON can hold it."""

    # By array, and then by axis: the indices that are left, or None if all are.
    indices: dict[str, list[list[int] | None]] = field(default_factory=dict)

    def shrink(self, model: gn.Model) -> tuple[gn.Model, Self]:
        """A model that gives the same answers without its dead units, and its compaction."""
        units = gn.UnitMap(model.layers)
        dead = _dead_units(model, units)
        if _work_without(units, dead) > _WORTH_COMPILING * _work_without(units, dead[:0]):
            return model, self
        dead, indices = units.allowed(dead), {}
        if not len(dead):
            return model, self
        for name in model.layers.arrays:
            axes = units.along(name)
            before = self.indices.get(name, [None] * len(axes))
            after = [_left(old, ~np.isin(x, dead)) for old, x in zip(before, axes, strict=True)]
            if any(after):
                indices[name] = after
        return without_units(model, units, dead, regressions=[]), type(self)(indices)

    def expand(self, compact: gn.Model, full: gn.Model) -> gn.Model:
        """A model with the spec of `full` and the answers of `compact`."""
        weights, masks = dict(compact.weights), compact.masks
        first = full.weights if self.indices else {}
        for name, axes in self.indices.items():
            shape = first[name].shape
            place = np.ix_(*(each or range(size) for each, size in zip(axes, shape, strict=True)))
            weights[name] = _placed(weights[name], place, first[name])
            if name in masks:
                masks[name] = _placed(masks[name], place, np.zeros(shape, bool))
        model = compact.rebuild(full.spec, weights)
        model.set_masks(masks)
        return model


def _dead_units(model: gn.Model, units: gn.UnitMap) -> Array:
    """Those whose weights are all masked, incoming and outgoing. Each layer keeps a unit."""
    masks, arrays = model.masks, model.layers.arrays
    matrices = {name for name, array in arrays.items() if len(array.dims) > 1}
    is_live = np.zeros(units.count + 1, bool)  # The last entry takes the -1 of all other indices.
    for name in matrices | {reader.weight for reader in units.readers}:
        for axis, along in enumerate(units.along(name)):
            if name in masks:
                along = along[np.moveaxis(masks[name], axis, 0).reshape(len(along), -1).any(1)]
            is_live[along] = True
    for layer in units.layers.values():
        is_live[layer[0]] |= not is_live[layer[layer >= 0]].any()
    return np.flatnonzero(~is_live[:-1])


def _work_without(units: gn.UnitMap, removed: Array) -> float:
    return sum(
        product.times * prod(int(np.isin(x, removed, invert=True).sum()) for x in product.axes)
        for product in units.products
    )


def _left(indices: list[int] | None, stays: Array) -> list[int] | None:
    if stays.all():
        return indices
    return [int(x) for x in np.compress(stays, indices or range(len(stays)))]


def _placed(values: Array, place: tuple[Array, ...], background: Array) -> Array:
    background[place] = values
    return background
