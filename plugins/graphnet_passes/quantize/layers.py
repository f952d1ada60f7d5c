"""Chooses the scales of each array, rounds it, and estimates what its products lose."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import graphnet as gn
from graphnet_passes.quantize.rounding import (
    compensated,
    damped_cholesky,
    magnitudes,
    nearest,
    scales_of,
)
from graphnet_passes.statistics import Array

# A channel's range is its peak to one of these powers: 0 treats all alike, and more moves outliers
# from the activations into the weights, as SmoothQuant does (Xiao et al. 2022).
_POWERS = (0.0, 0.25, 0.5, 0.75)
_QUIETEST = 1 / 64  # of the largest peak, since a channel that was silent may not stay so
_COLUMNS = 256  # of a weight, by which errors are estimated

Uses = Sequence[gn.InputMoments]


@dataclass
class Int8Array:
    name: str
    levels: Array
    scale: Array
    form: dict[str, Any]  # its entry under the node's key `int8`
    error: float  # the root mean square of the change in its result, over that of the result
    input_range: Array | None = None


def stored_only(name: str, weight: Array, axes: tuple[int, ...]) -> Int8Array:
    """For a table, or a weight whose products stay in floats. The scale is even along `axes`."""
    scale = scales_of(weight, axes)
    levels = nearest(weight / scale)
    error = _ratio(np.square(levels * scale - weight).sum(), np.square(weight).sum())
    return Int8Array(name, levels, scale, {"scale_axes": _others(axes, weight)}, error)


def summed_axes(uses: Uses) -> tuple[int, ...]:
    return tuple(sorted({axis for each in uses for axis in each.use.summed_axes}))


def quantize_readers(
    readers: Mapping[str, Uses], weights: Mapping[str, Array], static: bool
) -> Iterator[Int8Array]:
    """For arrays that multiply the same values. They share a range, so those are rounded once."""
    input_range = _best_range(readers, weights)
    factors: dict[tuple[int, tuple[int, ...]], Array] = {}
    for name, uses in readers.items():
        weight, axis, axes = weights[name], _input_axis(readers, name), summed_axes(uses)
        ranges = _spread(input_range, weight, axis)
        scale = _scale(weight * ranges, uses)
        exact = weight * ranges / scale
        levels = nearest(exact)
        for each in uses:
            if (key := (each.use.input, each.use.layout.dims[:-1])) not in factors:
                reach = _reach(each, ranges, weight)
                factors[key] = damped_cholesky(each.gram / reach[:, :, None] / reach[:, None, :])
            each.set_matrices(levels, compensated(each.matrices(exact), factors[key]))
        error = max(_error(each, weight, ranges, levels * scale / ranges) for each in uses)
        is_static = static and uses[0].use.is_convolution
        form = {
            "scale_axes": _others(axes, weight),
            "input": "static" if is_static else "dynamic",
            "input_axis": axis,
            "signed_input": any(bool(each.sample.min() < 0) for each in uses),
        }
        yield Int8Array(name, levels, scale, form, error, input_range)


def _scale(weight: Array, uses: Uses) -> Array:
    """The least step at which every product's weights and pairs fit."""
    largest = np.abs(weight, order="C")
    for each in uses:
        own = magnitudes(each.matrices(weight))
        each.set_matrices(largest, np.maximum(own, each.matrices(largest)))
    return scales_of(largest, summed_axes(uses))


def _input_axis(readers: Mapping[str, Uses], name: str) -> int | None:
    """None unless every product has the input's channels along one axis of its array."""
    axes = {array: {each.use.input_axis for each in uses} for array, uses in readers.items()}
    return axes[name].pop() if all(len(x) == 1 and None not in x for x in axes.values()) else None


def _best_range(readers: Mapping[str, Uses], weights: Mapping[str, Array]) -> Array:
    """By channel. Divided by it, no value that calibration saw exceeds 1."""
    peaks = [each.peak for uses in readers.values() for each in uses]
    largest = max(float(peak.max()) for peak in peaks) or 1.0
    if _input_axis(readers, next(iter(readers))) is None:
        return np.full(1, largest, np.float32)
    shares = np.maximum(np.max(peaks, axis=0) / largest, _QUIETEST)

    def loss(input_range: Array) -> float:
        return sum(
            _error(each, weights[name], _spread(input_range, weights[name], each.use.input_axis))
            ** 2
            for name, uses in readers.items()
            for each in uses
        )

    candidates: list[Array] = [(largest * shares**power).astype(np.float32) for power in _POWERS]
    return min(candidates, key=loss)


def _error(
    moments: gn.InputMoments, weight: Array, ranges: Array, rounded: Array | None = None
) -> float:
    """On the sample. A rounding that is not given counts as even noise of its step's width."""
    columns = np.s_[:, :, :: moments.use.shape[2] // _COLUMNS + 1]
    reach, vectors = _reach(moments, ranges, weight), moments.sample.swapaxes(0, 1)
    matrices = moments.matrices(weight)[columns]
    scaled, x = matrices * reach[:, :, None], vectors / reach[:, None, :]
    if moments.use.is_convolution:
        span = 2.0 if x.min() < 0 else 1.0
    else:
        span = np.sqrt(np.mean(np.square(np.ptp(x, axis=(0, 2)))))
    noise = (span / 255) ** 2 / 12 * np.square(scaled).sum() * x.shape[1]
    if rounded is None:
        steps = np.square(scales_of(scaled, (1,)) * scaled.any(1, keepdims=True)).sum((1, 2))
        noise += steps @ np.square(x).sum((1, 2)) / 12
    else:
        noise += np.square(vectors @ (moments.matrices(rounded)[columns] - matrices)).sum()
    return _ratio(noise, np.square(vectors @ matrices).sum())


def _spread(input_range: Array, weight: Array, axis: int | None) -> Array:
    return input_range.reshape([-1 if each == axis else 1 for each in range(weight.ndim)])


def _reach(moments: gn.InputMoments, ranges: Array, weight: Array) -> Array:
    """The range of each term: [groups, terms]."""
    return moments.matrices(np.broadcast_to(ranges, weight.shape))[:, :, 0]


def _others(axes: tuple[int, ...], weight: Array) -> list[int]:
    return [axis for axis in range(weight.ndim) if axis not in axes]


def _ratio(noise: float, signal: float) -> float:
    return float(np.sqrt(noise / signal)) if signal else 0.0
