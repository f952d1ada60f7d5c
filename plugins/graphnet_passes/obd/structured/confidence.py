"""Carries a classifier's predicted rise in loss beyond its quadratic model.

A confident answer has almost no curvature, so the quadratic model sees no harm in moving its
logits. Once they move by more than their margin, the loss grows all the same. The model does
predict how far they move, and from that follows the rise under the real softmax.
"""

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Array

_MOST_LOGITS = 2**20
_TINY = 1e-30


def beyond_quadratic(model: gn.Model, sample: gn.Dataset, rise: float) -> float:
    """The Kullback-Leibler divergence when noise of the size that `rise` implies replaces signal.

    For any other model than one with a single head of classes, it is `rise` itself.
    """
    heads = {head.node: head for head in model.heads}
    head, *others = heads.values() or [None]
    if others or not head or head.task not in ("classes", "binary") or head.is_multi_label:
        return rise
    size = np.prod(sample.longest(model.layers.shapes[head.node]))
    rows = sample.take(slice(max(_MOST_LOGITS // size, 1)))
    values = head.by_position(model.activations(rows, [head.node])[head.node])
    chances = head.probabilities(values.astype(np.float64))
    chances = chances.reshape(-1, chances.shape[-1])
    logits = np.log(chances + _TINY)
    logits -= logits.mean(1, keepdims=True)
    # Noise of variance v on each logit adds v · (1 − Σp²) / 2 to the quadratic model.
    doubt = 1 - np.square(chances).sum(1).mean()
    variance = min(2 * rise / max(doubt, _TINY), logits.var())
    # A least-squares refit shrinks the logits by the share of their variance that it loses.
    kept = 1 - variance / (logits.var() or 1)
    noise = np.random.default_rng(0).normal(0, np.sqrt(variance * kept), logits.shape)
    after = (_log_softmax(logits * kept + sign * noise) for sign in (1, -1))
    divergences = [(chances * (_log_softmax(logits) - each)).sum(1).mean() for each in after]
    return max(float(np.mean(divergences)), rise)


def _log_softmax(logits: Array) -> Array:
    return np.asarray(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
