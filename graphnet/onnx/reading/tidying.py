"""Joins what ONNX spells in several steps: a layer, its bias and its activation are one node."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import takewhile

import numpy as np

from graphnet.ir import is_named
from graphnet.ir.sizes import typical
from graphnet.onnx.reading.draft import MOVES, Draft, Entries, Entry, Origin
from graphnet.onnx.reading.formulas import recognise_formulas
from graphnet.onnx.views import Array

_LAYERS = {"dense", "conv1d", "conv2d", "conv3d", "conv_transpose2d"}
_TAKE_ACTIVATIONS = _LAYERS | {"batch_norm", "layer_norm", "group_norm", "add", "concat"}
_ACTIVATIONS = {"relu", "leaky_relu", "elu", "softplus", "gelu", "silu", "sigmoid", "tanh"}
_ACTIVATIONS |= {"clamp", "hard_sigmoid", "hard_swish", "softmax", "log_softmax"}


def tidy(draft: Draft, outputs: Collection[str]) -> None:
    """Each output is an `identity`, so that it can give its name to the node before it."""

    def needed() -> Entries:
        names = set(outputs)
        for name, entry in reversed(draft.entries.items()):
            names.update(entry.inputs if name in names else ())
        draft.entries = {name: entry for name, entry in draft.entries.items() if name in names}
        return draft.entries

    recognise_formulas(draft, needed)
    _add_before_reshaping(needed())
    for absorb in _absorb_bias, _absorb_gamma_and_beta:
        _join(needed(), absorb)
    _find_position_embeddings(needed())
    _find_projections(draft, needed())
    for absorb in _absorb_activation, _absorb_identity:
        _join(needed(), absorb)
    needed()


def _uses(entries: Entries) -> Counter[str]:
    return Counter(source for entry in entries.values() for source in entry.inputs)


def _join(entries: Entries, absorb: Callable[[Entry, Entry, list[Entry]], bool]) -> None:
    """Where a node absorbs its only reader, it takes that reader's name and place."""
    uses = _uses(entries)
    for name, reader in list(entries.items()):
        for source in reader.inputs:
            entry, others = entries[source], [entries[x] for x in reader.inputs if x != source]
            if uses[source] == 1 and entry.op != "input" and absorb(entry, reader, others):
                entries[name] = entries.pop(source)
                break


def _add_before_reshaping(entries: Entries) -> None:
    """Keras gives a projection a bias for each head, once the units have been cut into heads."""
    uses = _uses(entries)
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
    """The number for each of the layer's channels that the reader adds or multiplies by."""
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
    """A norm whose own are neutral, as PyTorch exports a group norm."""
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
    """A layer that has its module's name keeps that."""
    return reader.op == "identity" and not (source.arrays and source.origin.name)


def _find_position_embeddings(entries: Entries) -> None:
    """The sum of a sequence and a table's entries 0, 1, 2 and so on."""
    for name, entry in entries.items():
        for x, table in (entry.inputs, entry.inputs[::-1]) if entry.op == "add" else ():
            found = entries[table]
            if found.op != "embedding" or not found.dims == entries[x].dims == entry.dims:
                continue
            if (places := entries[found.inputs[0]]).op == "range" and places.options.keys() == {
                "stop"
            }:
                options = {"max_length": found.options["vocabulary"]}
                entries[name] = replace(found, op="position_embedding", inputs=[x], options=options)


def _find_projections(draft: Draft, entries: Entries) -> None:
    """Attention between three dense layers and a fourth becomes one node, with all four."""
    uses = _uses(entries)
    for name, last in list(entries.items()):
        mixed = draft.unmoved(last.inputs[0]) if last.op == "dense" else None
        if not mixed or (core := entries[mixed.name]).op != "dot_product_attention":
            continue
        joined = draft.stored(mixed.name).regrouped(mixed.dims)
        projections = [_projection(entries, x) for x in core.inputs[:3]]
        if mixed.ndim != 2 or mixed.is_permuted or not joined or mixed.dims[0] != core.dims[0]:
            continue
        if None in projections or len(mixed.factors) > 3:
            continue
        paths, columns = zip(*filter(None, projections), strict=True)
        query, key, value = (entries[path[-1]] for path in paths)
        inside = {x for path in paths for x in path} | set(_moves_before(entries, last.inputs[0]))
        readers = Counter(x for each in [*inside, name] for x in entries[each].inputs)
        if any(uses[x] != readers[x] for x in inside):
            continue
        (_, heads, size), (_, kv_heads, _) = (entries[x].dims for x in core.inputs[:2])
        if (
            key.inputs != value.inputs
            or size != core.dims[-1]
            or last.dims != entries[query.inputs[0]].dims
        ):
            continue
        layers = {"query": query, "key": key, "value": value, "output": last}
        has_bias, arrays = any("bias" in x.arrays for x in layers.values()), {}
        for (role, layer), picks in zip(layers.items(), [*columns, slice(None)], strict=True):
            arrays[role] = layer.arrays["weight"][:, picks]
            if has_bias:
                arrays[f"{role}_bias"] = layer.arrays.get("bias", np.zeros(layer.dims[-1]))[picks]
        options = core.options | {"heads": heads, "bias": has_bias}
        options |= {"kv_heads": kv_heads} if kv_heads != heads else {}
        options |= {"head_size": size} if heads * size != last.dims[-1] else {}
        modules = [x.origin.name.split(".") for x in layers.values()]
        common = takewhile(lambda steps: len(set(steps)) == 1, zip(*modules, strict=False))
        draft.origin = Origin(".".join(steps[0] for steps in common) or core.origin.module)
        inputs = [*dict.fromkeys([*query.inputs, *key.inputs]), *core.inputs[3:]]
        entries[name] = draft.entry("attention", inputs, arrays, options)


def _moves_before(entries: Entries, name: str, ops: Collection[str] = MOVES) -> list[str]:
    """`name`, and its sources for as long as they only move values."""
    path = [name]
    while entries[path[-1]].op in ops:
        path.append(entries[path[-1]].inputs[0])
    return path


def _projection(entries: Entries, name: str) -> tuple[list[str], Array | slice] | None:
    """If [length, heads, size] is some columns of a dense layer: the nodes between, and which."""
    path = _moves_before(entries, name, {"reshape", "flatten", "transpose", "slice"})
    dense = entries[path[-1]]
    if dense.op != "dense" or len(dense.dims) != 2 or dense.dims[0] != entries[name].dims[0]:
        return None

    units = dense.dims[1]
    length = 3 if is_named(dense.dims) else dense.dims[0]  # Any number serves for a name.

    def sample(entry: Entry) -> list[int]:
        """Between a dense layer and its heads, only multiples of the length can be named."""
        return [
            typical(n) // typical(dense.dims[0]) * length if is_named([n]) else n
            for n in entry.dims
        ]

    numbers = np.arange(length * units).reshape(length, units)
    for entry in (entries[each] for each in path[-2::-1]):
        if entry.op == "slice":
            if is_named([entries[entry.inputs[0]].dims[entry.option("axis")]]):
                return None
            picks = slice(*map(entry.option, ["start", "stop", "step"]))
            numbers = numbers[..., picks, *[slice(None)] * (-1 - entry.option("axis"))]
        elif entry.op == "transpose":
            numbers = numbers.transpose(entry.options["axes"])
        else:
            numbers = numbers.reshape(sample(entry))
    columns = numbers[0].ravel()
    if not np.array_equal(
        numbers.reshape(length, -1), columns + units * np.arange(length)[:, None]
    ):
        return None
    is_run = (np.diff(columns) == 1).all()  # A slice needs no copy of the weight.
    return path, slice(columns[0], columns[-1] + 1) if is_run else columns
