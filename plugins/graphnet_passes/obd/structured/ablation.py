"""Measures what the loss gains when a feature is held at its mean.

To lose a strong feature is no small step: its weights pull together, and confident answers, which
have little curvature, turn wrong. So their saliencies can be ten times too low.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

import graphnet as gn
from graphnet_passes.obd.structured.saliency import summed
from graphnet_passes.statistics import Array, Values

_ROWS_IN_ALL = 2**18
_LEAST_ROWS = 128  # for each feature
# Each measurement runs the whole model, so of more features only the most salient are measured.
_MOST_FEATURES = 1024


def raised_to_measured(
    model: gn.Model, units: gn.UnitMap, saliency: Values, sample: gn.Dataset
) -> tuple[Values, dict[int, float]]:
    """Saliencies that add up to at least each feature's measured rise, and those rises.

    A feature's saliencies keep their proportions.
    """
    predicted, rises = summed(units, saliency), {}
    scales = np.ones(units.count + 1)  # The last is for -1, which is no unit.
    measured = np.argsort(-predicted, kind="stable")[:_MOST_FEATURES]
    for unit, rise, to_mean_square in _rises(model, units, measured, sample):
        rises[unit] = max(rise, 0.0)
        if rise * to_mean_square > predicted[unit] > 0:
            scales[unit] = rise * to_mean_square / predicted[unit]
    raised = dict(saliency)
    for name in saliency:
        for owners in np.ix_(*units.along(name)):
            raised[name] = raised[name] * scales[owners]
    return raised, rises


def _rises(
    model: gn.Model, units: gn.UnitMap, measured: Array, sample: gn.Dataset
) -> Iterator[tuple[int, float, float]]:
    """Each feature, its rise, and its mean square, which saliency counts, over its variance."""
    rows = max(_ROWS_IN_ALL // units.count, _LEAST_ROWS)
    sample = sample.take(slice(None, None, ceil(sample.rows / rows)))
    loss = model.evaluate(sample, metrics=())["loss"]
    for name, owners in units.layers.items():
        if name in model.layers.index_bounds:  # Indices have no mean.
            continue
        given = np.asarray(sample.inputs[name], model.backend.dtype)
        means = given.reshape(-1, len(owners)).mean(0)
        seen = model.activations(sample, [name])[name].reshape(-1, len(owners)).astype(np.float64)
        squares, variances = (seen**2).mean(0), seen.var(0)
        held = given.copy()
        ablated = replace(sample, inputs=sample.inputs | {name: held})
        for unit in np.intersect1d(owners[variances > 0], measured):
            own = np.flatnonzero(owners == unit)
            held[..., own] = means[own]
            rise = model.evaluate(ablated, metrics=())["loss"] - loss
            held[..., own] = given[..., own]
            yield unit, rise, squares[own].sum() / variances[own].sum()
