"""Reads `Resize`. PyTorch's kinds become a `resize` node, and the others sums of look-ups."""

from fractions import Fraction
from functools import partial, reduce
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from graphnet.errors import ShapeError
from graphnet.ir import is_named
from graphnet.ir.sizes import typical
from graphnet.onnx.reading.builder import SpecBuilder, refuse, require_row_fits
from graphnet.onnx.reading.call import Call, reads
from graphnet.onnx.reading.indexing import looked_up
from graphnet.onnx.reading.windows import channels_last
from graphnet.onnx.views import Array, View

_COORDINATES = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"]
_COORDINATES += ["asymmetric", "tf_half_pixel_for_nn"]


class _Method(NamedTuple):
    mode: str
    coordinates: str
    rounding: str  # "simple", before opset 11, is "ceil" on an axis that shrinks and else "floor"
    antialias: bool = False
    excludes_outside: bool = False
    cubic: float = -0.75


@reads("Resize", "Upsample")
def _resize(call: Call) -> View:
    builder, x, method = call.builder, call.x, _method(call)
    if x.dtype.kind != "f" and method.mode != "nearest":
        refuse("it interpolates integers")
    changes = {
        at: each
        for at, each in _sizes_and_scales(call).items()
        if each != (x.dims[at], Fraction(1))
    }
    if changes and min(changes) >= 2 and (options := _options(method, x, changes)):
        x, extra = channels_last(call, x)
        scales = [1.0] * extra + [float(changes.get(at, (0, 1))[1]) for at in range(2, x.ndim)]
        return builder.layer(
            "resize", x, scale=scales[0] if len(set(scales)) == 1 else scales, **options
        )
    for axis, (size, scale) in changes.items():
        require_row_fits((4, int(size)))
        x = _interpolated(
            builder, x, axis, *_taps(method, int(x.dims[axis]), int(size), float(scale))
        )
    return x


def _method(call: Call) -> _Method:
    mode = call.require("mode", "nearest", "linear", "cubic", "bilinear").removeprefix("bi")
    if call.opset < 11:
        return _Method(mode, "asymmetric", "simple")
    call.attribute("extrapolation_value")  # only for "tf_crop_and_resize"
    return _Method(
        mode,
        call.require("coordinate_transformation_mode", *_COORDINATES),
        call.require("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        bool(call.attribute("antialias", 0)),
        bool(call.attribute("exclude_outside", 0)),
        call.attribute("cubic_coeff_a", -0.75),
    )


def _sizes_and_scales(call: Call) -> dict[int, tuple[int, Fraction]]:
    """By axis: its new size, and the scale by which positions are mapped."""
    dims, scales = call.x.dims, call.setting("scales", 1 if call.opset < 11 else 2)
    axes = call.axes(call.attribute("axes", range(len(dims))))
    policy = call.require("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if scales:
        return {at: _scaled(dims[at], scale) for at, scale in zip(axes, scales, strict=True)}
    sizes = dict(zip(axes, call.setting("sizes", 3), strict=True))
    ratios = {at: _ratio(size, dims[at]) for at, size in sizes.items()}
    if policy == "stretch":
        return {at: (sizes[at], ratios[at]) for at in axes}
    ratio = (min if policy == "not_larger" else max)(ratios.values())
    return {at: (floor(ratio * int(dims[at]) + Fraction(1, 2)), ratio) for at in axes}


def _scaled(size: int, scale: float) -> tuple[int, Fraction]:
    ratio = Fraction(scale).limit_denominator(10**6)
    if is_named([size]):
        return size * ratio.numerator // ratio.denominator, ratio
    return floor(np.float32(size) * np.float32(scale)), ratio  # Runtimes multiply in float32.


def _ratio(new: int, old: int) -> Fraction:
    ratio = Fraction(typical(new), typical(old))
    if new * ratio.denominator != old * ratio.numerator:
        raise ShapeError(f"the scale from {old} to {new} would vary with the data")
    return ratio


def _options(
    method: _Method, x: View, changes: dict[int, tuple[int, Fraction]]
) -> dict[str, object]:
    """The options with which the op `resize` computes the same, or none if it cannot."""
    is_exact = all(
        size * s.denominator == x.dims[at] * s.numerator for at, (size, s) in changes.items()
    )
    if x.dtype.kind != "f" or method.antialias or not is_exact:
        return {}
    is_whole = all(scale.denominator == 1 for _, scale in changes.values())
    is_centred = "half_pixel" in method.coordinates and not method.coordinates.startswith("tf")
    if method.mode == "nearest":
        is_plain = method.coordinates == "asymmetric" and method.rounding in ("floor", "simple")
        is_plain |= is_centred and method.rounding.startswith("round")
        return {"mode": "nearest"} if is_plain and is_whole else {}
    if method.mode == "linear" and (is_centred or method.coordinates == "align_corners"):
        return (
            {"mode": "linear", "align_corners": not is_centred}
            if all(size != 1 for size, _ in changes.values())
            else {}
        )
    return {}


def _sources(coordinates: str, length: int, size: int, scale: float) -> Array:
    """Where each new position lies among the old ones."""
    places, exact_size = np.arange(size, dtype=np.float64), length * scale
    centred = (places + 0.5) / scale - 0.5
    match coordinates:
        case "asymmetric":
            return places / scale
        case "align_corners":
            return places * (length - 1) / (size - 1) if size > 1 else places
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "half_pixel_symmetric":
            return np.asarray(centred + length / 2 * (1 - size / exact_size))
    return places if coordinates == "pytorch_half_pixel" and size == 1 else centred


def _taps(method: _Method, length: int, size: int, scale: float) -> tuple[Array, Array]:
    """For each tap and each new position: the old position that it reads, and its weight."""
    sources = np.round(_sources(method.coordinates, length, size, scale), 9)
    if method.mode == "nearest":
        rounded = {
            "simple": np.ceil(sources) if scale < 1 else np.floor(sources),
            "floor": np.floor(sources),
            "ceil": np.ceil(sources),
            "round_prefer_floor": np.ceil(sources - 0.5),
            "round_prefer_ceil": np.floor(sources + 0.5),
        }[method.rounding]
        return rounded.clip(0, length - 1).astype(np.int64)[None], np.ones((1, size))
    shrink = min(scale, 1) if method.antialias else 1
    reach = ceil((2 if method.mode == "cubic" else 1) / shrink)
    places = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    d, a = np.abs(places - sources) * shrink, method.cubic
    if method.mode == "cubic":  # Keys's kernel
        near, far = ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    else:
        weights = np.maximum(1 - d, 0)
    if method.excludes_outside:
        weights *= (places >= 0) & (places < length)
    return places.clip(0, length - 1), weights / weights.sum(0)


def _interpolated(builder: SpecBuilder, x: View, axis: int, places: Array, weights: Array) -> View:
    """Resizes one axis, as a weighted sum of look-ups."""
    table = x.with_axes([*x.axes[:axis], (), *x.axes[axis + 1 :], x.axes[axis]])
    shape = (-1, *[1] * (x.ndim - axis - 1))
    terms = [
        looked_up(builder, table, builder.view(each.reshape(shape)).widened(x.ndim))
        for each in places
    ]
    if len(terms) == 1:
        return terms[0]
    f = builder.elementwise
    return reduce(
        partial(f, "add"),
        (f("mul", y, w.reshape(shape)) for y, w in zip(terms, weights, strict=True)),
    )
