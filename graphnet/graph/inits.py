"""Each array's starting values and fixed mask."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import PluginError, SpecError
from graphnet.graph.sharing import ArrayTable, no_such_array
from graphnet.graph.topology import Topology
from graphnet.ir import describe
from graphnet.plugin import Declaration, Initializer, Op, blamed_on
from graphnet.spec import Node, Problem
from graphnet.spec.arrays import is_by_array, read_init, read_mask

# An activation after one of these ops still chooses the initializer of the layer before it.
_LOOKED_THROUGH = frozenset({"add", "avg_pool", "dropout", "max_pool"})
_LOOKED_THROUGH |= {"batch_norm", "group_norm", "layer_norm", "rms_norm"}


def initial_array(declaration: Declaration, seed: int) -> NDArray[np.float64]:
    """An array's starting values. Each has its own generator, so other nodes do not affect it."""
    name, dims = declaration.full_name, declaration.dims
    init = read_init(Op.suits if declaration.init is None else declaration.init)
    if not isinstance(init, Initializer):
        return np.broadcast_to(init, dims).copy()
    culprit = f"initializer {init.registered_as!r} of array {name!r}"
    with blamed_on(culprit):
        values = np.array(init.sample(np.random.default_rng([seed, *name.encode()]), dims), float)
    if values.shape != dims or not np.isfinite(values).all():
        raise PluginError(f"{culprit} must return finite numbers of shape {describe(dims)}")
    return values


def resolve_arrays(graph: Topology, table: ArrayTable) -> dict[str, Declaration]:
    """Every array with its initializer: the spec's, the op's, or the one for its activation."""
    suited = _suited_inits(graph)
    arrays = {}
    for node in graph.nodes:
        chosen = by_array(node.init, table.declared[node.name])
        for declaration in table.owned(node):
            default = suited[node.name] if declaration.init is None else declaration.init
            init = chosen.get(declaration.name)
            arrays[declaration.full_name] = replace(
                declaration, init=default if init is None else init
            )
    return arrays


def resolve_masks(graph: Topology, table: ArrayTable) -> dict[str, NDArray[np.bool_]]:
    return {
        f"{node.name}.{name}": read_mask(mask)
        for node in graph.nodes
        for name, mask in by_array(node.mask, table.declared[node.name]).items()
    }


def setting_problems(graph: Topology, node: Node, table: ArrayTable) -> Iterator[Problem]:
    """The ways in which a node's `init` or `mask` does not fit its arrays."""
    declared = table.declared[node.name]
    for key, setting in (("init", node.init), ("mask", node.mask)):
        parts = by_array(setting, declared)
        if setting is not None and not parts and not is_by_array(setting):
            yield graph.problem(node.name, f"{node.op!r} has no trainable array.", key)
        for name, part in parts.items():
            if message := _setting_fault(node, table, key, name, part):
                yield graph.problem(node.name, message, key, *[name] * is_by_array(setting))
    for declaration in declared.values():
        _check_own_init(node, declaration)


def _setting_fault(node: Node, table: ArrayTable, key: str, name: str, part: Any) -> str | None:
    declared = table.declared[node.name]
    if name not in declared:
        return no_such_array(node, name, declared)
    if (source := table.source(node.name, name)).node != node.name:
        return f"its {name!r} is shared. Put the {key} on {source.node!r}, which owns it."
    if key == "mask" and not declared[name].trainable:
        return f"{name!r} is not trained, so it cannot have a mask."
    fills_all = key == "init" and not isinstance(part, list)
    if not fills_all and np.shape(part) != declared[name].dims:
        needed = describe(declared[name].dims)
        return f"these values have shape {describe(np.shape(part))}, but {name!r} is {needed}."
    return None


def _check_own_init(node: Node, declaration: Declaration) -> None:
    """Raises a PluginError if an op's code has given an array a bad initializer."""
    try:
        init = None if declaration.init is None else read_init(declaration.init)
        if isinstance(init, np.ndarray):
            np.broadcast_to(init, declaration.dims)
    except (SpecError, ValueError) as error:
        culprit = f"op {node.op!r} of node {node.name!r}"
        raise PluginError(f"{culprit} gave {declaration.name!r} a bad init: {error}") from None


def by_array(setting: Any, declared: dict[str, Declaration]) -> dict[str, Any]:
    """An `init` or `mask` by array name. A single one belongs to the first trainable array."""
    if is_by_array(setting):
        return dict(setting)
    first = [name for name, declaration in declared.items() if declaration.trainable][:1]
    return {} if setting is None else dict.fromkeys(first, setting)


def _suited_inits(graph: Topology) -> dict[str, str]:
    """For each node, the initializer that the activation after it asks for."""
    suited: dict[str, str] = {}
    for node in reversed(graph.nodes):
        if activation := node.activation_plugin:
            suited[node.name] = activation.suits
            continue
        preferred = (
            suited[reader.name] if reader.op in _LOOKED_THROUGH else reader.plugin.suits
            for reader in graph.readers(node.name)
        )
        suited[node.name] = next((choice for choice in preferred if choice != Op.suits), Op.suits)
    return suited
