"""Views, which only change strides, and their transposes, which are called spreads.

A convolution is a product with the `windows` of its input, and pooling is a reduction of them.
"""

from itertools import product
from math import prod
from typing import Any

from graphnet.errors import ShapeError
from graphnet.ir.layout import Dims, Layout, window_span
from graphnet.ir.primitive import Array, Kind, define
from graphnet.ir.shapes import describe
from graphnet.ir.sizes import can_match, can_reach, is_named
from graphnet.ir.tensor import Tensor, apply


def _reshape_shape(old: Dims, dims: Dims) -> Dims:
    if not can_match(prod(old), prod(dims)) or not all(can_reach(size, 1) for size in dims):
        raise ShapeError(f"cannot reshape {describe(old)} to {describe(dims)}")
    if not all(can_match(a, b) for a, b in zip(*map(_before_named, (old, dims)), strict=False)):
        raise ShapeError(
            f"cannot reshape {describe(old)} to {describe(dims)}: an axis of a named size can be "
            "merged only with the axes after it"
        )
    return dims


def _before_named(dims: Dims) -> list[int]:
    """For each named axis, the product of the sizes before it, and last that of all sizes."""
    named = (axis for axis, size in enumerate(dims) if is_named([size]))
    return [prod(dims[:axis]) for axis in (*named, len(dims))]


def _reshape_layout(source: Layout, dims: Dims) -> Layout | None:
    """None if the reshape needs a copy, because the source's strides are uneven."""
    old = [axis for axis in zip(source.dims, source.strides, strict=True) if axis[0] > 1]
    strides: list[int] = []
    left, stride = 1, 0  # the evenly spaced run of elements that is being divided among new axes
    for size in reversed(dims):
        while left % size:
            old_size, old_stride = old.pop()
            if left == 1:
                stride = old_stride
            elif old_stride != left * stride:
                return None
            left *= old_size
        strides.insert(0, stride)
        left, stride = left // size, stride * size
    return Layout(dims, tuple(strides), source.offset)


define(
    "reshape",
    Kind.VIEW,
    shape=_reshape_shape,
    compute=lambda xp, x, dims: x.reshape(len(x), *dims),
    derivative=lambda g, y, x, dims: [g.with_dims(x.dims)],
    layout=_reshape_layout,
)


def _aligned(old: Dims, dims: Dims) -> Dims:
    return (1,) * (len(dims) - len(old)) + old


def _stretched_axes(old: Dims, dims: Dims) -> Dims:
    added = len(dims) - len(old)
    return tuple(i for i, size in enumerate(dims) if i < added or old[i - added] != size)


def _broadcast_shape(old: Dims, dims: Dims) -> Dims:
    if len(old) > len(dims) or any(_aligned(old, dims)[i] != 1 for i in _stretched_axes(old, dims)):
        raise ShapeError(f"cannot broadcast {describe(old)} to {describe(dims)}")
    return dims


def _broadcast_layout(source: Layout, dims: Dims) -> Layout:
    stretched = _stretched_axes(source.dims, dims)
    strides = enumerate(_aligned(source.strides, dims))
    return Layout(dims, tuple(0 if i in stretched else step for i, step in strides), source.offset)


def summed_to(x: Tensor, dims: Dims) -> Tensor:
    """Undoes a broadcast from `dims` by summing."""
    return apply("sum", x, axes=_stretched_axes(dims, x.dims), over_rows=False).with_dims(dims)


define(
    "broadcast",
    Kind.VIEW,
    shape=_broadcast_shape,
    compute=lambda xp, x, dims: xp.broadcast_to(
        x.reshape(len(x), *_aligned(x.shape[1:], dims)), (len(x), *dims)
    ),
    derivative=lambda g, y, x, dims: [summed_to(g, x.dims)],
    layout=_broadcast_layout,
)

# Gives rows to a tensor that has none, with the same values in each.
define(
    "repeat",
    Kind.VIEW,
    shape=lambda dims, **_: dims,
    compute=lambda xp, x, **_: x,
    derivative=lambda g, y, x, **_: [g],
    layout=lambda source, **_: source,
)


def _permute(values: Dims, axes: Dims) -> Dims:
    if sorted(axes) != list(range(len(values))):
        raise ShapeError(f"a transpose of {describe(values)} must name each axis once")
    return tuple(values[axis] for axis in axes)


define(
    "transpose",
    Kind.VIEW,
    shape=_permute,
    compute=lambda xp, x, axes: x.transpose(0, *(axis + 1 for axis in axes)),
    derivative=lambda g, y, x, axes: [
        apply("transpose", g, axes=tuple(map(axes.index, range(len(axes)))))
    ],
    layout=lambda source, axes: Layout(
        _permute(source.dims, axes), _permute(source.strides, axes), source.offset
    ),
)


def slices(starts: Dims, steps: Dims, dims: Dims) -> tuple[slice, ...]:
    """The NumPy index that selects a strided block from every row."""
    picks = [
        slice(start, stop if (stop := start + step * size) >= 0 else None, step)
        for start, step, size in zip(starts, steps, dims, strict=False)
    ]
    return (slice(None), *picks)


def slice_layout(source: Layout, starts: Dims, steps: Dims, dims: Dims) -> Layout:
    skipped = sum(start * stride for start, stride in zip(starts, source.strides, strict=True))
    strides = tuple(step * stride for step, stride in zip(steps, source.strides, strict=True))
    return Layout(dims, strides, source.offset + skipped)


def _pad(xp: Any, x: Array, starts: Dims, steps: Dims, dims: Dims) -> Array:
    padded = xp.zeros((len(x), *dims), x.dtype)
    padded[slices(starts, steps, x.shape[1:])] = x
    return padded


define(
    "slice",
    Kind.VIEW,
    shape=lambda old, dims, **_: dims,
    compute=lambda xp, x, **picks: x[slices(**picks)],
    derivative=lambda g, y, x, dims, **picks: [apply("pad", g, dims=x.dims, **picks)],
    layout=slice_layout,
)
define(
    "pad",
    Kind.SPREAD,
    shape=lambda old, dims, **_: dims,
    compute=_pad,
    derivative=lambda g, y, x, dims, **picks: [apply("slice", g, dims=x.dims, **picks)],
    layout=lambda old, dims, **picks: slice_layout(Layout.dense(dims), dims=old, **picks),
)


def _windows_layout(source: Layout, size: Dims, stride: Dims, dilation: Dims) -> Layout:
    """Turns [height, width, channels] into [down, across, *size, channels]."""
    rank = len(size)
    spans = list(window_span(size, dilation))
    if len(source.dims) < rank or not all(map(can_reach, source.dims, spans)):
        raise ShapeError(f"a window of {spans} does not fit in {describe(source.dims)}")
    counts = [(source.dims[i] - spans[i]) // stride[i] + 1 for i in range(rank)]
    between = [source.strides[i] * stride[i] for i in range(rank)]
    within = [source.strides[i] * dilation[i] for i in range(rank)]
    dims = (*counts, *size, *source.dims[rank:])
    return Layout(dims, (*between, *within, *source.strides[rank:]), source.offset)


def _taps(counts: Dims, size: Dims, stride: Dims, dilation: Dims) -> list[tuple[Any, Any]]:
    """For each element of a window, its index into the windows and its index into the image."""
    return [
        (
            (slice(None),) * (1 + len(size)) + tap,
            slices(tuple(i * gap for i, gap in zip(tap, dilation, strict=True)), stride, counts),
        )
        for tap in product(*map(range, size))
    ]


def _windows_shape(dims: Dims, **window: Dims) -> Dims:
    return _windows_layout(Layout.dense(dims), **window).dims


def _windows(xp: Any, x: Array, **window: Dims) -> Array:
    dims = _windows_shape(x.shape[1:], **window)
    windows = xp.empty((len(x), *dims), x.dtype)
    for in_windows, in_image in _taps(dims, **window):
        windows[in_windows] = x[in_image]
    return windows


def _col2im(xp: Any, windows: Array, dims: Dims, **window: Dims) -> Array:
    image = xp.zeros((len(windows), *dims), windows.dtype)
    for in_windows, in_image in _taps(windows.shape[1:], **window):
        image[in_image] += windows[in_windows]
    return image


def _windows_derivative(g: Tensor, y: Tensor, x: Tensor, **window: Dims) -> list[Tensor]:
    return [apply("col2im", g, dims=x.dims, **window)]


define(
    "windows",
    Kind.VIEW,
    shape=_windows_shape,
    compute=_windows,
    derivative=_windows_derivative,
    layout=_windows_layout,
)
define(
    "col2im",
    Kind.SPREAD,
    shape=lambda old, dims, **_: dims,
    compute=_col2im,
    derivative=lambda g, y, x, dims, **window: [apply("windows", g, **window)],
    layout=lambda old, dims, **window: _windows_layout(Layout.dense(dims), **window),
)
