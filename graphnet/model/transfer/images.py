"""Fits the input of a pretrained model to a folder of images."""

import warnings

import numpy as np

from graphnet.data.images import channel_axis
from graphnet.errors import SpecError
from graphnet.graph import Graph
from graphnet.ir import is_named
from graphnet.spec import DataSpec, Node, Spec

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet, from 0 to 1


def with_image_size(spec: Spec, side: int) -> Spec:
    """The spec with square images of `side` pixels as its first input."""
    name, first = next(iter(spec.inputs.items()))
    if (axis := channel_axis(first.dims)) is None:
        raise SpecError(f"an image size needs an input of images, not {list(first.shape)}.")
    if is_named(first.dims):
        return spec.replace(data=(spec.data or DataSpec()).replace(image_size=side))
    shape = [size if at == axis else side for at, size in enumerate(first.dims)]
    return spec.replace(inputs=spec.inputs | {name: first.replace(shape=shape)})


def with_pixel_scaling(graph: Graph) -> Spec:
    """Adds ImageNet's usual scaling to an imported model that convolves its raw input.

    Such a model expects scaled pixels, but image files hold 0 to 255, and ONNX does not say how to
    scale.
    """
    spec, (name, first) = graph.spec, next(iter(graph.inputs.items()))
    axis, is_scaled = channel_axis(first.dims), (first.divide, first.mean, first.std) != (None,) * 3
    if is_scaled or axis is None or not _is_convolved(graph, name):
        return spec
    has_colour = first.dims[axis] == len(_MEAN)
    warnings.warn(
        "the model was imported with no scaling, so from now on it divides pixels by 255"
        f"{' and standardises them as for ImageNet' * has_colour}. If it expects another, import "
        "it with --divide, --mean and --std.",
        stacklevel=5,
    )
    scaling = {"mean": _MEAN, "std": _STD} if has_colour and axis else {}
    spec = spec.replace(inputs=spec.inputs | {name: first.replace(divide=255, **scaling)})
    if axis or not has_colour:
        return spec
    # An input's own scaling is by its last axis, so channels first need nodes.
    nodes, scaled = list[Node](), name
    for key, op, values in (("mean", "sub", _MEAN), ("std", "div", _STD)):
        constant, result = (graph.free_name(f"{name}.{each}") for each in (key, op))
        keys = {"shape": [3, 1, 1], "init": np.reshape(values, (3, 1, 1)).tolist(), "frozen": True}
        nodes.append(Node(name=constant, op="parameter", inputs=[], **keys))
        nodes.append(Node(name=result, op=op, inputs=[scaled, constant]))
        scaled = result
    for node in spec.nodes:
        nodes.append(node.replace(inputs=[scaled if x == name else x for x in node.inputs]))
    return spec.replace(nodes=nodes)


def _is_convolved(graph: Graph, name: str) -> bool:
    return all(
        node.op == "conv2d" or (node.op in ("transpose", "pad") and _is_convolved(graph, node.name))
        for node in graph.readers(name)
    )
