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


def paired_terms(shape: tuple[int, ...]) -> range:
    """Of matrices [groups, terms, outputs], the terms that make a pair with the next one.

    An odd count, as in an image's first layer, is padded in different places by different kernels,
    so any neighbours may meet. A depthwise layer's products are not added in pairs.
    """
    _, terms, outputs = shape
    return range(0, terms - 1 if outputs > 1 else 0, 1 if terms % 2 else 2)


def magnitudes(matrices: Array) -> Array:
    """What must fit the top level: each weight, and its sum with the other of its pair."""
    largest, first = np.abs(matrices), np.array(paired_terms(matrices.shape), int)
    sums = matrices[:, first] + matrices[:, first + 1]
    largest[:, first] = np.maximum(largest[:, first], np.abs(sums))
    return largest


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
    paired = paired_terms(levels.shape)
    for stop in range(levels.shape[1], 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        wanted = levels[:, start:stop] + pull[:, start:stop, stop:] @ errors[:, stop:]
        for k in reversed(range(start, stop)):
            within = pull[:, k, None, k + 1 : stop] @ errors[:, k + 1 : stop]
            level = wanted[:, k - start] + within[:, 0]
            if k in paired:
                other = rounded[:, k + 1].astype(np.float32)
                level = level.clip(-_LARGEST_PAIR - other, _LARGEST_PAIR - other)
            rounded[:, k] = nearest(level) * (levels[:, k] != 0)
            errors[:, k] = levels[:, k] - rounded[:, k]
    return rounded
