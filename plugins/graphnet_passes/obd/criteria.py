"""Ways to rank weights. The least salient are cut first."""

from collections.abc import Callable

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Array


def rise_in_loss(weight: Array, curvature: Array) -> Array:
    """What zeroing each weight costs near a minimum, if the Hessian is taken as diagonal."""
    return curvature * weight.astype(np.float64) ** 2 / 2


@gn.register("obd")
class Saliency(gn.Criterion):
    """h · w² / 2, with h the Gauss-Newton diagonal."""

    def saliency(
        self, weight: Array, curvature: Callable[[], Array], rng: np.random.Generator
    ) -> Array:
        return rise_in_loss(weight, curvature())


@gn.register("magnitude")
class Magnitude(gn.Criterion):
    """|w|."""

    def saliency(
        self, weight: Array, curvature: Callable[[], Array], rng: np.random.Generator
    ) -> Array:
        return abs(weight)


@gn.register("random")
class Random(gn.Criterion):
    """A random order, as a baseline."""

    def saliency(
        self, weight: Array, curvature: Callable[[], Array], rng: np.random.Generator
    ) -> Array:
        return rng.random(weight.shape)
