"""Traces one node at another size, and checks that it still computes the same.

Primitives show what an op does at one size. Only tracing it again shows whether its code follows
a change, or has fixed a size, or has derived a constant from one.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import GraphnetError
from graphnet.graph.graph import Graph
from graphnet.graph.sharing import ArrayTable
from graphnet.graph.tracing import Trace, trace_node
from graphnet.graph.units.flow import places
from graphnet.ir import Dims, Loop, Tensor, apply, is_named
from graphnet.spec import Node

# For each axis of a tensor, which of its indices stay.
Kept: TypeAlias = Callable[[Tensor], list[NDArray[np.bool_]]]


def width_option(graph: Graph, node: Node, traced: Trace) -> tuple[str, int] | None:
    """The option that says how many units a layer has, such as `units` or `filters`.

    It comes with how often the layer's value holds each: twice, if it recurs in both directions.
    """
    dims = traced.before_activation[node.name].dims
    if not (dims and traced.table.declared[node.name]) or is_named(dims[-1:]):
        return None
    for copies, (option, value) in product((1, 2), node.plugin.model_dump().items()):
        width = dims[-1] // copies
        if (value[-1:] if isinstance(value, tuple) else (value,)) == (width,):
            with suppress(GraphnetError):
                wider = node.replace(**{option: _with_width(value, 2 * width)})
                again = _trace_alone(graph, wider, traced, lambda x: x.dims, training=False)
                if again.before_activation[node.name].dims == (*dims[:-1], 2 * dims[-1]):
                    return option, copies
    return None


def width_options(node: Node, option: str, width: int) -> dict[str, Any]:
    """The options that give a layer another width. A group for each unit stays that way."""
    old = getattr(node.plugin, option)
    groups = {"groups": width} if node.options.get("groups") == old else {}
    return groups | {option: _with_width(old, width)}


def head_options(node: Node, attention: Tensor, heads: int) -> dict[str, Any]:
    """The options that give an `attention` node fewer heads, of the size that they had."""
    _, had, size = attention.dims
    shared = node.options.get("kv_heads")
    return {"heads": heads, "head_size": size, "kv_heads": shared and max(shared * heads // had, 1)}


def shape_options(node: Node, kept: list[NDArray[np.bool_]]) -> dict[str, Any]:
    """The `shape` of a node that states one, when only `kept` stays of each axis."""
    sizes = zip(node.options["shape"], kept, strict=True)
    return {"shape": [size if x.all() or size == -1 else int(x.sum()) for size, x in sizes]}


def slice_options(node: Node, value: Tensor, kept: list[NDArray[np.bool_]]) -> dict[str, Any]:
    """The bounds at which a `slice` takes the same units, when only `kept` stays of its input."""
    axis = node.plugin.model_dump()["axis"]
    stays, taken = kept[axis], places(value)[axis]
    if taken is None or stays.all() or value.attrs["steps"][axis] != 1:
        return {}
    return {"start": int(stays[: taken[0]].sum()), "stop": int(stays[: taken[-1] + 1].sum())}


def follows(graph: Graph, node: Node, traced: Trace, kept: Kept, training: bool) -> bool:
    """Whether `node`, given only what is kept, has the primitives that it has in `traced`."""

    def dims_of(tensor: Tensor) -> Dims:
        axes = zip(tensor.dims, kept(tensor), strict=True)
        return tuple(size if is_named([size]) else int(stays.sum()) for size, stays in axes)

    again = _trace_alone(graph, node, traced, dims_of, training)
    inputs = {again.values[name]: traced.values[name] for name in node.inputs}
    olds, news = (results(each, node.name) for each in (traced, again))
    if node.plugin.follows_sizes:
        return [dims_of(old) for old in olds] == [new.dims for new in news]
    pairs, seen = list(zip(olds, news, strict=False)), set()
    while pairs:
        seen.add(pair := pairs.pop())
        old, new = pair
        if dims_of(old) != new.dims:
            return False
        if inputs.get(new) is old:
            continue
        if _is_alike(old, new, kept):
            pairs += set(zip(old.operands, new.operands, strict=True)) - seen
        elif old.op in ("reshape", "broadcast", "pad") and dims_of(old.operands[0]) == new.dims:
            pairs.append((old.operands[0], new))  # At the new size there was nothing for it to do.
        else:
            return False
    return len(olds) == len(news)


def results(traced: Trace, node: str) -> list[Tensor]:
    """A node's value, and each state array that it changes followed by its next value."""
    updates = traced.contexts[node].updates
    return [traced.values[node], *(tensor for update in updates for tensor in update)]


def _with_width(value: int | Dims, width: int) -> int | Dims:
    return (*value[:-1], width) if isinstance(value, tuple) else width


def _trace_alone(
    graph: Graph, node: Node, traced: Trace, dims_of: Callable[[Tensor], Dims], training: bool
) -> Trace:
    alone = Trace(ArrayTable(graph))
    for name in node.inputs:
        x = traced.values[name]
        fed = apply("input", name=name, dims=dims_of(x), batched=x.batched, dtype=x.dtype)
        # A constant is folded into what reads it, so it must stay one.
        alone.values[name] = x if x.op == "constant" and x.dims == fed.dims else fed
    trace_node(graph, node, alone, training)
    return alone


def _is_alike(old: Tensor, new: Tensor, kept: Kept) -> bool:
    if (old.op, len(old.operands)) != (new.op, len(new.operands)):
        return False
    if old.op in ("slice", "pad"):
        whole = kept(old.operands[0] if old.op == "slice" else old)
        moved = (
            at if at is None or axis.all() else axis.cumsum()[at[axis[at]]] - 1
            for axis, at in zip(whole, places(old), strict=True)
        )
        pairs = zip(moved, places(new), strict=False)
        return all(a is b if a is None or b is None else np.array_equal(a, b) for a, b in pairs)
    return _settings(old.attrs) == _settings(new.attrs)


def _settings(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: (each.length, each.reverse) if isinstance(each, Loop) else each
        for key, each in attrs.items()
        if key != "dims" and not callable(each)
    }
