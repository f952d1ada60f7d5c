"""Fuses what ONNX spells in several steps: a layer, its bias and its activation become one node."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from graphnet.onnx.reading.builder import Entries, Entry, SpecBuilder, uses_of
from graphnet.onnx.reading.patterns import recognise_formulas
from graphnet.onnx.reading.projections import join_projections
from graphnet.onnx.views import Array

_LAYERS = {"dense", "conv1d", "conv2d", "conv3d", "conv_transpose2d"}
_TAKE_ACTIVATIONS = _LAYERS | {"batch_norm", "layer_norm", "group_norm", "add", "concat"}
_ACTIVATIONS = {"relu", "leaky_relu", "elu", "softplus", "gelu", "silu", "sigmoid", "tanh"}
_ACTIVATIONS |= {"clamp", "hard_sigmoid", "hard_swish", "softmax", "log_softmax"}


def fuse_nodes(builder: SpecBuilder, outputs: Collection[str]) -> None:
    """Fuses the builder's nodes in place, and drops those that `outputs` do not need.

    Each output is an `identity` node, which gives its name to the node before it.
    """

    def needed() -> Entries:
        names = set(outputs)
        for name, entry in reversed(builder.entries.items()):
            names.update(entry.inputs if name in names else ())
        builder.entries = {name: entry for name, entry in builder.entries.items() if name in names}
        return builder.entries

    recognise_formulas(builder, needed)
    _add_before_reshaping(needed())
    _join(needed(), _absorb_bias)
    _join(needed(), _absorb_gamma_and_beta)
    _find_position_embeddings(needed())
    join_projections(builder, needed())
    _join(needed(), _absorb_activation)
    _join(needed(), _absorb_identity)
    needed()


def _join(entries: Entries, absorb: Callable[[Entry, Entry, list[Entry]], bool]) -> None:
    """Lets each node `absorb` its only reader, and so take that reader's name and place."""
    uses = uses_of(entries)
    for name, reader in list(entries.items()):
        for source in reader.inputs:
            entry, others = entries[source], [entries[x] for x in reader.inputs if x != source]
            if uses[source] == 1 and entry.op != "input" and absorb(entry, reader, others):
                entries[name] = entries.pop(source)
                break


def _add_before_reshaping(entries: Entries) -> None:
    """Moves a bias into its dense layer, where Keras adds it after splitting into heads."""
    uses = uses_of(entries)
    for name, total in entries.items():
        if total.op != "add" or [entries[x].op for x in total.inputs] != ["reshape", "parameter"]:
            continue
        moved, bias = (entries[x] for x in total.inputs)
        layer, value = entries[moved.inputs[0]], bias.arrays["value"]
        fits = total.dims == moved.dims == (*layer.dims[:-1], *bias.dims)
        is_alone = uses[moved.inputs[0]] == uses[total.inputs[0]] == 1
        if layer.op == "dense" and "bias" not in layer.arrays and fits and is_alone:
            layer.arrays["bias"], entries[name] = value.ravel(), moved
            layer.origin = layer.origin if layer.origin.name else bias.origin
            del layer.options["bias"]


def _vector(layer: Entry, reader: Entry, others: list[Entry]) -> Array | None:
    """The vector by channel that `reader` adds to the layer or multiplies it by, or None."""
    if reader.dims != layer.dims:
        return None
    if reader.op == "scale" and (reader.options["factor"] == 1 or "shift" not in reader.options):
        return np.full(layer.dims[-1], reader.options.get("shift", reader.options["factor"]))
    if reader.op not in ("add", "mul") or [x.op for x in others] != ["parameter"]:
        return None
    if (others[0].dims or (1,)) != layer.dims[-1:]:
        return None
    if not layer.origin.parameter:
        layer.origin = layer.origin._replace(parameter=others[0].origin.parameter)
    return others[0].arrays["value"].reshape(-1)


def _adds(reader: Entry) -> bool:
    return reader.op == "add" or (reader.op == "scale" and "shift" in reader.options)


def _absorb_bias(layer: Entry, reader: Entry, others: list[Entry]) -> bool:
    if layer.op not in _LAYERS or "bias" in layer.arrays or not _adds(reader):
        return False
    if (bias := _vector(layer, reader, others)) is None:
        return False
    layer.arrays["bias"] = bias
    del layer.options["bias"]
    return True


def _absorb_gamma_and_beta(norm: Entry, reader: Entry, others: list[Entry]) -> bool:
    """Takes a scale or shift into a norm that has none, as PyTorch exports a group norm."""
    if norm.op not in ("group_norm", "layer_norm", "rms_norm") or not others:
        return False
    key, arrays = "beta" if _adds(reader) else "gamma", norm.arrays
    is_free = (
        key in arrays
        and not np.any(arrays.get("beta", 0))
        and (key == "beta" or norm.options.get("frozen"))
    )
    if not is_free or (vector := _vector(norm, reader, others)) is None:
        return False
    arrays[key] = vector
    norm.options.pop("frozen", None)
    return True


def _absorb_activation(layer: Entry, reader: Entry, others: list[Entry]) -> bool:
    is_free = layer.op in _TAKE_ACTIVATIONS and "activation" not in layer.options
    if not (is_free and reader.op in _ACTIVATIONS) or "activation" in reader.options:
        return False
    layer.options["activation"] = (
        {"op": reader.op, **reader.options} if reader.options else reader.op
    )
    return True


def _absorb_identity(source: Entry, reader: Entry, others: list[Entry]) -> bool:
    """Takes over an output's name, unless the layer is named after its module."""
    return reader.op == "identity" and not (source.arrays and source.origin.name)


def _find_position_embeddings(entries: Entries) -> None:
    """Replaces the sum of a sequence and a table's entries 0, 1, 2, … by one node."""
    for name, entry in entries.items():
        for x, table in (entry.inputs, entry.inputs[::-1]) if entry.op == "add" else ():
            found = entries[table]
            if found.op != "embedding" or not found.dims == entries[x].dims == entry.dims:
                continue
            places = entries[found.inputs[0]]
            if places.op == "range" and places.options.keys() == {"stop"}:
                options = {"max_length": found.options["vocabulary"]}
                entries[name] = replace(found, op="position_embedding", inputs=[x], options=options)
