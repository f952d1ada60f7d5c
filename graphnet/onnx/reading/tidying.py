"""Joins what ONNX spells in several steps: a layer, its bias and its activation are one node."""

from collections import Counter
from collections.abc import Callable, Collection

import numpy as np

from graphnet.onnx.reading.draft import Entry

Entries = dict[str, Entry]

_LAYERS = {"dense", "conv1d", "conv2d"}
_TAKE_ACTIVATIONS = _LAYERS | {"batch_norm", "layer_norm", "add", "concat"}
_ACTIVATIONS = {"relu", "leaky_relu", "elu", "softplus", "gelu", "silu", "sigmoid", "tanh"}
_ACTIVATIONS |= {"clamp", "hard_sigmoid", "hard_swish", "softmax", "log_softmax"}


def tidied(entries: Entries, outputs: Collection[str]) -> Entries:
    """Each output is an `identity`, so that it can give its name to the node before it."""
    for entry in entries.values():
        _find_silu(entries, entry)
    for absorb in (_absorb_bias, _absorb_activation, _absorb_identity):
        entries = _joined(_needed(entries, outputs), absorb)
    return entries


def _needed(entries: Entries, outputs: Collection[str]) -> Entries:
    needed = set(outputs)
    for name, entry in reversed(entries.items()):
        needed.update(entry.inputs if name in needed else ())
    return {name: entry for name, entry in entries.items() if name in needed}


def _joined(entries: Entries, absorb: Callable[[Entry, Entry, list[Entry]], bool]) -> Entries:
    """Where a node absorbs its only reader, it takes that reader's name and place."""
    uses = Counter(source for entry in entries.values() for source in entry.inputs)
    for name, reader in list(entries.items()):
        sources = [entries[source] for source in reader.inputs if source in entries]
        for source in reader.inputs if len(sources) == len(reader.inputs) else ():
            others = [each for each in sources if each is not entries[source]]
            if uses[source] == 1 and absorb(entries[source], reader, others):
                entries[name] = entries.pop(source)
                break
    return entries


def _find_silu(entries: Entries, entry: Entry) -> None:
    if entry.op == "mul" and len(entry.inputs) == 2:
        for x, gate in entry.inputs, entry.inputs[::-1]:
            if gate in entries and (entries[gate].op, entries[gate].inputs) == ("sigmoid", [x]):
                entry.op, entry.inputs = "silu", [x]


def _absorb_bias(layer: Entry, reader: Entry, others: list[Entry]) -> bool:
    if layer.op not in _LAYERS or "bias" in layer.arrays:
        return False
    if reader.op == "scale" and reader.options["factor"] == 1:
        bias = np.full(layer.dims[-1], reader.options.get("shift", 0.0))
    elif reader.op == "add" and [(x.op, x.dims) for x in others] == [
        ("parameter", layer.dims[-1:])
    ]:
        bias = others[0].arrays["value"]
    else:
        return False
    layer.arrays["bias"] = bias
    del layer.options["bias"]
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
    return reader.op == "identity"
