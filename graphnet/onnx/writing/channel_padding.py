"""Pads the channels between convolutions with zeros, up to a multiple of four.

ONNX Runtime keeps its fast convolution for inputs with a multiple of four channels. Without this, a
layer pruned from 32 filters to 17 would make the network slower.
"""

from collections.abc import Mapping, Sequence

import networkx as nx
import numpy as np
import onnx

from graphnet.onnx.views import Array

_MULTIPLE = 4
_FEWEST = 8  # Narrower inputs have a kernel of their own, which pays for each channel.
# These treat each channel alone, and keep it finite. Nothing reads an added channel's value.
_BY_CHANNEL = {"Relu", "LeakyRelu", "Elu", "Gelu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid"}
_BY_CHANNEL |= {"Clip", "MaxPool", "AveragePool", "GlobalAveragePool", "BatchNormalization"}
_BY_CHANNEL |= {"Add", "Mul"}


def pad_channels(
    nodes: Sequence[onnx.NodeProto], arrays: dict[str, Array], outputs: set[str]
) -> None:
    """Changes the nodes and arrays in place. The tensors in `outputs` keep their shapes."""
    ties: nx.Graph[str] = nx.Graph()
    for node in nodes:
        ties.add_node(node.output[0])
        if _passes_channels(node, arrays):
            ties.add_edges_from((node.output[0], x) for x in node.input if x not in arrays)
    groups = list(nx.connected_components(ties))
    group_of = {name: place for place, group in enumerate(groups) for name in group}
    users: list[list[onnx.NodeProto]] = [[] for _ in groups]
    for node in nodes:
        for place in {group_of[x] for x in [*node.input, *node.output] if x in group_of}:
            users[place].append(node)
    made = {node.output[0] for node in nodes}
    for group, touching in zip(groups, users, strict=True):
        if group <= made and group.isdisjoint(outputs):
            _pad_group(group, touching, arrays)


def _pad_group(group: set[str], nodes: list[onnx.NodeProto], arrays: dict[str, Array]) -> None:
    """Pads a `group` of tensors with the same channels. `nodes` write or read them."""
    ends = [node for node in nodes if not _passes_channels(node, arrays)]
    writers = [node for node in ends if node.output[0] in group]
    readers = [node for node in ends if node.input[0] in group]
    if not all(map(_is_plain_conv, ends)):
        return
    channels, *others = {len(arrays[node.input[1]]) for node in writers}
    if others or channels < _FEWEST or not (extra := -channels % _MULTIPLE):
        return

    def widen(node: onnx.NodeProto, place: int, axis: int) -> None:
        array = arrays[node.input[place]]
        widths = [(0, extra * (each == axis)) for each in range(array.ndim)]
        node.input[place] = name = f"{node.name}/rounded{place}"
        is_variance = (node.op_type, place) == ("BatchNormalization", 4)  # 0 might give 0 / 0.
        arrays[name] = np.pad(array, widths, constant_values=int(is_variance))

    for node in nodes:
        if node.op_type in ("Conv", "BatchNormalization") and node.output[0] in group:
            for place in range(1, len(node.input)):
                widen(node, place, 0)
    for node in readers:
        widen(node, 1, 1)


def _passes_channels(node: onnx.NodeProto, arrays: Mapping[str, Array]) -> bool:
    constants = [arrays[name] for name in node.input if name in arrays]
    is_uniform = node.op_type == "BatchNormalization" or all(x.size == 1 for x in constants)
    return node.op_type in _BY_CHANNEL and is_uniform


def _is_plain_conv(node: onnx.NodeProto) -> bool:
    return node.op_type == "Conv" and onnx.helper.get_node_attr_value(node, "group") == 1
