"""Rounds weights to int8 so that the layer's result changes least."""

import numpy as np

from graphnet_passes.statistics import Array

TOP = 127
# Without VNNI, x86 adds each two products in 16 bits, so two neighbours must not sum to more.
_LARGEST_PAIR = 128
_DAMPING = 0.02  # of the mean variance; it keeps a small sample from being fitted too closely
_BLOCK, _CHOLESKY_BLOCK = 64, 256


def damped_cholesky(gram: Array) -> Array:
    """The lower factor of each matrix in a stack, after its diagonal is raised a little.

    NumPy's own works in float64 and takes several times as long, so it gets only diagonal blocks.
    """
    factor = np.zeros(gram.shape, np.float32)
    damping = _DAMPING * np.diagonal(gram, 0, 1, 2).mean(1)[:, None, None] + 1e-30
    for start in range(0, gram.shape[1], _CHOLESKY_BLOCK):
        block, known = slice(start, start + _CHOLESKY_BLOCK), factor[:, start:, :start]
        columns = gram[:, start:, block] - known @ known[:, :_CHOLESKY_BLOCK].swapaxes(1, 2)
        size = columns.shape[2]
        corner = factor[:, block, block] = np.linalg.cholesky(
            columns[:, :size] + damping * np.eye(size)
        )
        inverse = np.linalg.inv(corner).astype(np.float32)
        factor[:, start + size :, block] = columns[:, size:] @ inverse.swapaxes(1, 2)
    return factor


def scales_of(weight: Array, axes: tuple[int, ...]) -> Array:
    """The step that takes the largest magnitude along `axes` to the top level."""
    peak = np.abs(weight).max(axes, keepdims=True)
    return np.where(peak > 1e-30, peak / TOP, 1).astype(np.float32)


def is_paired(shape: tuple[int, ...]) -> bool:
    """Whether matrices of [groups, terms, outputs] are rounded so that their pairs stay small.

    That leaves out an image's first layer and depthwise ones, which have few terms to lose.
    """
    return shape[1] % 2 == 0 and shape[2] > 1


def pair_sums(matrices: Array) -> Array:
    """For each weight, its sum with the other term of its pair."""
    return np.repeat(matrices[:, ::2] + matrices[:, 1::2], 2, axis=1)


def nearest(levels: Array) -> Array:
    return np.rint(levels).clip(-TOP, TOP).astype(np.int8)


def compensated(levels: Array, factor: Array) -> Array:
    """Rounds [groups, terms, outputs] term by term. Each makes up for the errors before it.

    With `factor` L of the inputs' covariance, the result's squared error is |Lᵀ · error|². From the
    last term down, each choice settles one entry of that vector. This is GPTQ (Frantar et al. 2022)
    in the form that needs no inverse. Zeros stay, so pruned weights do.
    """
    pull = (factor / np.diagonal(factor, 0, 1, 2)[:, None, :]).swapaxes(1, 2)
    rounded, errors = np.empty(levels.shape, np.int8), np.zeros(levels.shape, np.float32)
    for stop in range(levels.shape[1], 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        wanted = levels[:, start:stop] + pull[:, start:stop, stop:] @ errors[:, stop:]
        for k in reversed(range(start, stop)):
            within = pull[:, k, None, k + 1 : stop] @ errors[:, k + 1 : stop]
            level = wanted[:, k - start] + within[:, 0]
            if k % 2 == 0 and is_paired(levels.shape):
                other = rounded[:, k + 1].astype(np.float32)
                level = level.clip(-_LARGEST_PAIR - other, _LARGEST_PAIR - other)
            rounded[:, k] = nearest(level) * (levels[:, k] != 0)
            errors[:, k] = levels[:, k] - rounded[:, k]
    return rounded
