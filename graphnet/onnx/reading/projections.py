"""Joins attention and the four dense layers around it into one `attention` node."""

from collections import Counter
from collections.abc import Collection
from itertools import takewhile

import numpy as np

from graphnet.ir import is_named
from graphnet.ir.sizes import typical
from graphnet.onnx.reading.builder import MOVES, Entries, Entry, Origin, SpecBuilder, uses_of
from graphnet.onnx.views import Array


def join_projections(builder: SpecBuilder, entries: Entries) -> None:
    """Replaces each output layer by an `attention` node, which leaves the others unread."""
    uses = uses_of(entries)
    for name, last in list(entries.items()):
        if last.op != "dense" or not (core := _attention_before(builder, last)):
            continue
        projections = [each for x in core.inputs[:3] if (each := _projection(entries, x))]
        if len(projections) < 3:
            continue
        paths, columns = zip(*projections, strict=True)
        inside = {x for path in (*paths, _moves_before(entries, last.inputs[0])) for x in path}
        readers = Counter(x for each in [*inside, name] for x in entries[each].inputs)
        query, key, value = (entries[path[-1]] for path in paths)
        fits = key.inputs == value.inputs and last.dims == entries[query.inputs[0]].dims
        if fits and all(uses[x] == readers[x] for x in inside):
            layers = {"query": query, "key": key, "value": value, "output": last}
            entries[name] = _joined(builder, core, layers, [*columns, slice(None)])


def _attention_before(builder: SpecBuilder, dense: Entry) -> Entry | None:
    """The attention whose joined heads `dense` reads, if they have the size of its keys."""
    x = builder.before_moves(dense.inputs[0])
    core = builder.entries[x.name]
    if core.op != "dot_product_attention" or x.is_permuted:
        return None
    length, heads, size = core.dims
    fits = x.dims == (length, heads * size) and builder.entries[core.inputs[1]].dims[-1] == size
    return core if fits else None


def _joined(
    builder: SpecBuilder, core: Entry, layers: dict[str, Entry], columns: list[Array | slice]
) -> Entry:
    has_bias, arrays = any("bias" in x.arrays for x in layers.values()), {}
    for (role, layer), picks in zip(layers.items(), columns, strict=True):
        arrays[role] = layer.arrays["weight"][:, picks]
        if has_bias:
            arrays[f"{role}_bias"] = layer.arrays.get("bias", np.zeros(layer.dims[-1]))[picks]
    (_, heads, size), (_, kv_heads, _) = (builder.entries[x].dims for x in core.inputs[:2])
    options = core.options | {"heads": heads, "bias": has_bias}
    options |= {"kv_heads": kv_heads} if kv_heads != heads else {}
    options |= {"head_size": size} if heads * size != layers["output"].dims[-1] else {}
    modules = [x.origin.name.split(".") for x in layers.values()]
    common = takewhile(lambda steps: len(set(steps)) == 1, zip(*modules, strict=False))
    builder.origin = Origin(".".join(steps[0] for steps in common) or core.origin.module)
    sources = dict.fromkeys([*layers["query"].inputs, *layers["key"].inputs])
    return builder.entry("attention", [*sources, *core.inputs[3:]], arrays, options)


def _moves_before(entries: Entries, name: str, ops: Collection[str] = MOVES) -> list[str]:
    """`name`, and its sources for as long as they only move values."""
    path = [name]
    while entries[path[-1]].op in ops:
        path.append(entries[path[-1]].inputs[0])
    return path


def _projection(entries: Entries, name: str) -> tuple[list[str], Array | slice] | None:
    """Finds the dense layer whose columns give the tensor `name`, [length, heads, size].

    Returns the nodes from `name` back to that layer, and the columns. None if there is no such
    layer.
    """
    path = _moves_before(entries, name, {"reshape", "flatten", "transpose", "slice"})
    dense = entries[path[-1]]
    if dense.op != "dense" or len(dense.dims) != 2 or dense.dims[0] != entries[name].dims[0]:
        return None

    units = dense.dims[1]
    length = 3 if is_named(dense.dims) else dense.dims[0]  # Any number serves for a name.

    def sample(entry: Entry) -> list[int]:
        """The node's shape at the sample length. Its named sizes are multiples of the length."""
        return [
            typical(n) // typical(dense.dims[0]) * length if is_named([n]) else n
            for n in entry.dims
        ]

    numbers = np.arange(length * units).reshape(length, units)
    for entry in (entries[each] for each in path[-2::-1]):
        if entry.op == "slice":
            if is_named([entries[entry.inputs[0]].dims[entry.option("axis")]]):
                return None
            picks, axis = slice(*map(entry.option, ["start", "stop", "step"])), entry.option("axis")
            numbers = numbers.take(range(numbers.shape[axis])[picks], axis)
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
