"""Optimal Brain Surgeon for single weights: those that stay make up for those that go."""

from collections.abc import Mapping, Sequence

import numpy as np

import graphnet as gn
from graphnet_passes.obd.criteria import Saliency
from graphnet_passes.obd.structured.least_squares import Regression, columns_alike, inverse_of
from graphnet_passes.statistics import Array, Values

_MOST_WORK = 2**32  # multiplications, to invert one regression's matrix for each output apart


@gn.register("obs")
class Surgeon(Saliency):
    """The rise in loss that is left once a layer's other weights are refitted.

    An array that no product outside a loop reads, such as a table, is ranked as by `obd`.
    """


def weight_saliencies(
    regressions: Sequence[Regression], weights: Mapping[str, Array], masks: Mapping[str, Array]
) -> Values:
    """w² · S_oo / (2 · [H⁻¹]_ii), with H cut down to the inputs that output o still reads."""
    found = {each.weight: np.zeros(weights[each.weight].shape) for each in regressions}
    for each in regressions:
        spread, correlations = each.normalised
        inverses = _inverse_diagonals(correlations, each.present(masks))
        rises = (each.matrix(weights) * spread[:, None]) ** 2 * each.output_curvature / inverses / 2
        found[each.weight].put(each.cells, found[each.weight].take(each.cells) + rises)
    return found


def _inverse_diagonals(matrix: Array, present: Array) -> Array:
    """Where an inverse for each output would take too long, all share that of the whole matrix."""
    systems = columns_alike(present)
    if sum(len(inputs) ** 3 for inputs, _ in systems) > _MOST_WORK:
        systems = [(np.flatnonzero(present.any(1)), np.arange(present.shape[1]))]
    diagonals = np.ones(present.shape)
    for inputs, outputs in systems:
        inverse = inverse_of(matrix[np.ix_(inputs, inputs)])
        diagonals[np.ix_(inputs, outputs)] = inverse.diagonal()[:, None]
    return diagonals
