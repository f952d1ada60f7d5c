"""Chooses the weights that stay."""

from collections.abc import Callable
from functools import partial

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Values


def saliencies(
    criterion: gn.Criterion,
    weights: Values,
    curvature: Callable[[], Values],
    rng: np.random.Generator,
) -> Values:
    culprit = f"criterion {criterion.registered_as!r}"
    found = {}
    for name, weight in weights.items():
        with gn.blamed_on(culprit):
            given = criterion.saliency(weight, partial(lambda key: curvature()[key], name), rng)
            found[name] = np.asarray(given, np.float64)
        if found[name].shape != weight.shape or np.isnan(found[name]).any():
            raise gn.PluginError(
                f"{culprit} must give a number, not NaN, for each entry of {name!r}, "
                f"in shape {list(weight.shape)}."
            )
    return found


def most_salient(saliency: Values, present: Values, count: int) -> Values:
    """Masks that keep `count` of the present weights, ranked across all arrays together.

    Each array keeps its best weight, even if that makes more than `count`.
    """
    scores = [saliency[name][mask] for name, mask in present.items()]
    ends = np.cumsum([len(part) for part in scores])
    kept = np.zeros(ends[-1], bool)
    parts = np.split(kept, ends[:-1])  # views, one for each array
    for part, score in zip(parts, scores, strict=True):
        if len(score):
            part[score.argmax()] = True
    others = np.flatnonzero(~kept)
    if (room := count - kept.sum()) > 0:
        kept[others[np.argpartition(np.concatenate(scores)[others], -room)[-room:]]] = True

    masks = {name: mask.copy() for name, mask in present.items()}
    for (name, mask), part in zip(present.items(), parts, strict=True):
        masks[name][mask] = part
    return masks
