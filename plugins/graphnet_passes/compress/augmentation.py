"""Makes new inputs from pairs of real ones. The teacher answers them, so they need no labels."""

from typing import Any

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import Array

_SHIFT = 0.125  # of an image's side, at most
_SWAPPED_TOKENS = 0.05
_LEAST_VOCABULARY = 1000


def augmented(
    graph: gn.Graph, first: gn.Dataset, second: gn.Dataset, seed: list[int]
) -> dict[str, Any]:
    """Inputs with the shapes of those of `first`, each row mixed with that of `second`.

    Every input gets the same random numbers, so that tokens and their mask are cut alike.
    """
    inputs: dict[str, Any] = {}
    for name, own in first.inputs.items():
        rng, other = np.random.default_rng(seed), second.inputs[name]
        bounds = graph.index_bounds.get(name)
        is_image = len(graph.shapes[name]) == 3 and bounds is None
        if is_image and isinstance(own, np.ndarray) and isinstance(other, np.ndarray):
            inputs[name] = _blended(_shifted(own, rng), _shifted(other, rng), rng)
            continue
        rows = [_spliced(*each) for each in zip(own, other, rng.random(first.rows), strict=True)]
        if bounds is not None and _LEAST_VOCABULARY <= np.min(bounds) == np.max(bounds) < np.inf:
            rows = [_with_swapped_tokens(row, int(np.min(bounds)), rng) for row in rows]
        inputs[name] = np.stack(rows) if isinstance(own, np.ndarray) else rows
    return inputs


def longer_first(data: gn.Dataset, first: Array, second: Array) -> tuple[Array, Array]:
    """Pairs of row numbers, with the longer row of each in front, so that the other fits in it."""
    lengths = sum(data.sizes.values(), np.zeros(data.rows))
    swaps = lengths[second] > lengths[first]
    return np.where(swaps, second, first), np.where(swaps, first, second)


def _spliced(row: Array, other: Array, draw: float) -> Array:
    """`row` with the start or the end of `other`, so that a text keeps its first and last token."""
    if not np.ndim(row):
        return other if draw < 0.5 else row
    spliced, count = row.copy(), int(draw * 2 % 1 * min(len(row), len(other)))
    if count:
        part = np.s_[:count] if draw < 0.5 else np.s_[-count:]
        spliced[part] = other[part]
    return spliced


def _with_swapped_tokens(row: Array, vocabulary: int, rng: np.random.Generator) -> Array:
    """The student keeps the whole table, so it should meet entries that the data lacks."""
    if np.ndim(row):
        inner = row[1:-1]
        swaps = rng.random(inner.shape) < _SWAPPED_TOKENS
        inner[swaps] = rng.integers(vocabulary, size=swaps.sum())
    return row


def _shifted(images: Array, rng: np.random.Generator) -> Array:
    """Each is moved a little, and half of them are mirrored. The shorter end axis is channels."""
    axes = (1, 2) if images.shape[1] < images.shape[3] else (0, 1)
    reach = np.array([int(_SHIFT * images.shape[1 + axis]) for axis in axes])
    shifts = rng.integers(-reach, reach + 1, (len(images), 2))
    mirrors = rng.random(len(images)) < 0.5
    return np.stack(
        [
            np.roll(np.flip(image, axes[1]) if is_mirrored else image, shift, axes)
            for image, shift, is_mirrored in zip(images, shifts, mirrors, strict=True)
        ]
    )


def _blended(images: Array, others: Array, rng: np.random.Generator) -> Array:
    """Mixup (Zhang et al. 2018), mostly with a faint second image."""
    shares = (rng.random((len(images), 1, 1, 1), np.float32) ** 2) / 2
    blend: Array = images * (1 - shares) + others * shares
    return blend.astype(images.dtype)
