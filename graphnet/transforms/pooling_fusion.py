"""Fuses the elementwise work around a pooling layer with it, in training.

Windows that tile an image only put its elements in another order. So the norm and the activation
before the pooling, and their gradients, can be computed window by window, in the pooling's own
kernels. Two images are then never stored: the one that is pooled, and its gradient.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from graphnet.ir import Kind, Tensor, ancestors, apply, attributed_to, with_operands
from graphnet.transforms.program import Program

_Window = tuple[tuple[str, Any], ...]  # the attributes of `windows`
_LONGEST_CHAIN = 12  # of elementwise operations that are worth computing again


def with_pooling_fused(program: Program) -> Program:
    if not (program.updates and any(x.op == "col2im" and _tiling(x) for x in program.tensors)):
        return program
    forward = set(ancestors(program.forward.values()))
    new: dict[Tensor, Tensor] = {}
    # Gradients that are known in window order, each with its windows.
    tiled: dict[Tensor, tuple[Tensor, _Window]] = {}

    @cache
    def in_windows(x: Tensor, window: _Window) -> Tensor:
        if x in tiled:
            return tiled[x][0]
        if x.kind is not Kind.ELEMENTWISE or not _is_function_of_one_image(x):
            return apply("windows", new[x], **dict(window))
        with attributed_to(x.origin):
            return apply(x.op, *(in_windows(each, window) for each in x.operands), **x.attrs)

    def can_follow(x: Tensor, window: _Window) -> bool:
        """Whether `x` can be computed in window order.

        Another gradient must not be, since its product would lose its fused epilogue.
        """
        if x in tiled:
            return tiled[x][1] == window
        images = _images_read(x)
        return images is not None and images <= forward

    def rewritten(x: Tensor) -> Tensor:
        window = next((tiled[each][1] for each in x.operands if each in tiled), None)
        if x.op == "windows" and (window := _tiling(x)):
            return in_windows(x.operands[0], window)
        if x.op == "col2im" and (window := _tiling(x)):
            tiled[x] = new[x.operands[0]], window
        elif window and x.op == "sum" and (axes := _axes_in_windows(x.attrs["axes"], window)):
            return apply("sum", tiled[x.operands[0]][0], **{**x.attrs, "axes": axes})
        elif window and _is_float_elementwise(x) and all(can_follow(y, window) for y in x.operands):
            value = apply(x.op, *(in_windows(each, window) for each in x.operands), **x.attrs)
            tiled[x] = value, window
            return apply("col2im", value, dims=x.dims, **dict(window))
        return with_operands(x, tuple(new[each] for each in x.operands))

    for tensor in program.tensors:
        with attributed_to(tensor.origin):
            new[tensor] = rewritten(tensor)
    return program.substituted(new)


def _tiling(x: Tensor) -> _Window | None:
    """The windows of a `windows` or a `col2im`, if they hold each element of the image once."""
    image, windows = (x.operands[0], x) if x.op == "windows" else (x, x.operands[0])
    attrs: Mapping[str, Any] = {key: x.attrs[key] for key in ("size", "stride", "dilation")}
    is_side_by_side = attrs["size"] == attrs["stride"] and set(attrs["dilation"]) == {1}
    is_whole = image.row_size == windows.row_size and max(attrs["size"]) > 1
    is_plain = x.lead == "rows" and not x.loop
    return tuple(attrs.items()) if is_side_by_side and is_whole and is_plain else None


def _axes_in_windows(axes: tuple[int, ...], window: _Window) -> tuple[int, ...] | None:
    """The axes that a sum over all of an image's positions has in its windows."""
    rank = len(dict(window)["size"])
    if axes[:rank] != tuple(range(rank)):
        return None
    return (*range(rank), *(rank + axis for axis in axes))


def _is_float_elementwise(x: Tensor) -> bool:
    return x.kind is Kind.ELEMENTWISE and x.dtype == "float" and not x.loop


def _is_function_of_one_image(x: Tensor) -> bool:
    return len(_images_read(x) or ()) == 1


def _images_read(x: Tensor) -> set[Tensor] | None:
    """The full-size tensors that elementwise work reads, or None if it is too long to repeat."""
    images, chain, unvisited = set(), set(), [x]
    while unvisited:
        part = unvisited.pop()
        if part.kind is Kind.ELEMENTWISE:
            chain.add(part)
            unvisited += (each for each in part.operands if each not in chain)
        elif part.batched and part.op != "repeat" and part.op != "broadcast":
            images.add(part)
        if len(chain) > _LONGEST_CHAIN:
            return None
    return images
