"""Expands blocks into plain nodes, each with a full name and explicit inputs.

The node `conv` of the block node `stage` becomes `stage/conv`, or `stage/0/conv` in the first of
several repeats. The node that gives the last value takes the name `stage` itself.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from graphnet.errors import SpecError, suggest
from graphnet.graph.topology import duplicate_name, input_counts, unknown_input
from graphnet.spec import Block, InvalidSpec, Node, Problem, Spec
from graphnet.spec.base import plain
from graphnet.spec.limits import (
    MAX_BULK,
    MAX_NODES,
    TOO_MANY_NODES,
    bulk,
    require_modest,
    too_bulky,
)
from graphnet.spec.messages import suggest_key
from graphnet.spec.placeholders import has_placeholder, substitute
from graphnet.spec.problems import JsonPath, refuse
from graphnet.text import counted

MAX_NESTING = 32
_MOST_BULK = MAX_BULK // 2  # leaves room for what passes add, so that a saved model loads
_MOST_BULK_OF_ARGUMENT = 2**20  # Nested blocks could double an argument at each level.
_LITERAL_KEYS = ("name", "block", "inputs", "inserted_by")  # in which "$" is only a character


@dataclass(frozen=True)
class _Scope:
    """One expansion of a list of nodes: the spec's own, or a block's in one repeat."""

    path: JsonPath
    nodes: Sequence[Node]
    inputs: Mapping[str, str]  # the full name behind each of its inputs
    prefix: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    shared_prefix: str | None = None  # the prefix of the nodes whose arrays these nodes use
    frozen: bool = False
    lr_scale: float = 1.0


class Expansion:
    """A spec's nodes with every block written out."""

    def __init__(self, spec: Spec):
        self.nodes: list[Node] = []
        self.places: list[JsonPath] = []  # where each was written
        self._spec = spec
        self._renamed: dict[str, str] = {}
        self._problems: list[Problem] = []
        self._bulk = 0  # of all the nodes so far, block nodes included
        refuse(_list_problems(spec), spec.file)
        self._node_counts = _least_node_counts(spec)
        self._expand(_Scope(("nodes",), spec.nodes, {name: name for name in spec.inputs}))
        refuse(self._problems, spec.file)
        self.nodes = [_with_names(node, self.final_name) for node in self.nodes]

    def final_name(self, name: str) -> str:
        """What a node is called in the end, since a block's last node takes the block's name."""
        while name in self._renamed:
            name = self._renamed[name]
        return name

    def _expand(self, scope: _Scope) -> None:
        own = {node.name for node in scope.nodes}

        def full_name(name: str) -> str:
            is_own = name in own or name.partition("/")[0] in own
            return scope.prefix + name if is_own else scope.inputs.get(name, name)

        for position, written in enumerate(scope.nodes):
            place = (*scope.path, position)
            try:
                node = _filled_in(written, scope.parameters)
                node = _inherit(
                    _with_names(_with_default_input(node, scope, position), full_name), scope
                )
                self._bulk += bulk(json.dumps(node.given(), default=plain).encode())
                _require_room(len(self.nodes) + 1, self._bulk)
                if node.block:
                    self._expand_block(node)
                else:
                    self.nodes.append(node)
                    self.places.append(place)
            except InvalidSpec as error:
                name = scope.prefix + written.name
                self._problems += (p.under(*place)._replace(node=name) for p in error.problems)
                if self._bulk > _MOST_BULK:
                    return

    def _expand_block(self, node: Node) -> None:
        block = self._spec.blocks[node.block]
        refuse(_argument_problems(node, block))
        inputs = dict(zip(block.inputs, node.inputs, strict=True))
        # A block that has a parameter of that name applies it itself.
        lr_scale = 1.0 if "lr_scale" in (*block.params, *block.defaults) else node.lr_scale
        # These estimate the size of a repeat: at first the least, and then that of the one before.
        nodes_each, bulk_each = self._node_counts[node.block], 0
        for index in range(node.repeat):
            nodes_before, bulk_before, left = len(self.nodes), self._bulk, node.repeat - index
            _require_room(nodes_before + nodes_each * left, bulk_before + bulk_each * left)
            prefix, shared_prefix = _prefixes(node, index)
            parameters = block.defaults | node.arguments | {"index": index}
            path = ("blocks", node.block, "nodes")
            self._expand(
                _Scope(
                    path,
                    block.nodes,
                    inputs,
                    prefix,
                    parameters,
                    shared_prefix,
                    node.frozen,
                    lr_scale,
                )
            )
            inputs = inputs | dict.fromkeys(block.inputs[:1], prefix + block.result)
            nodes_each, bulk_each = len(self.nodes) - nodes_before, self._bulk - bulk_before
            if self._problems:
                break  # The other repeats would report the same problems.
        self._renamed[prefix + block.result] = node.name


def _require_room(nodes: int, their_bulk: int) -> None:
    if nodes > MAX_NODES:
        raise InvalidSpec([Problem((), f"{TOO_MANY_NODES} Repeat less.")])
    if their_bulk > _MOST_BULK:
        raise InvalidSpec([Problem((), too_bulky("the JSON of all the nodes", _MOST_BULK))])


def _filled_in(node: Node, parameters: Mapping[str, Any]) -> Node:
    """The node with the block's parameters in place of its placeholders."""
    keys = node.given()
    open_keys = [key for key in keys if key not in _LITERAL_KEYS and has_placeholder(keys[key])]
    for key in open_keys:
        try:
            keys[key] = substitute(keys[key], parameters)
            require_modest(keys[key], "this", _MOST_BULK_OF_ARGUMENT if node.block else _MOST_BULK)
        except SpecError as error:
            raise InvalidSpec([Problem((key,), str(error))]) from None
    return Node(**keys) if open_keys else node


def _with_default_input(node: Node, scope: _Scope, position: int) -> Node:
    """The node with its default input: the node before it, or the only input."""
    if "inputs" in node.model_fields_set or (node.op and input_counts(node.plugin).most == 0):
        return node
    inputs = (scope.nodes[position - 1].name,) if position else tuple(scope.inputs)
    if len(inputs) > 1:
        message = f"the first node must name its 'inputs', as there are several: {list(inputs)}."
        raise InvalidSpec([Problem((), message)])
    return node.model_copy(update={"inputs": inputs})


def _with_names(node: Node, rename: Callable[[str], str]) -> Node:
    """The node, with `rename` applied to its own name and to each name that it mentions."""

    def rename_array(full_name: str) -> str:
        owner, _, array = full_name.rpartition(".")
        return f"{rename(owner)}.{array}"

    names: dict[str, Any] = {"name": rename(node.name), "inputs": tuple(map(rename, node.inputs))}
    if isinstance(node.share, str):
        names["share"] = rename(node.share)
    elif isinstance(node.share, dict):
        names["share"] = {
            key: value if key == "transpose" else rename_array(value)
            for key, value in node.share.items()
        }
    return node.model_copy(update=names)


def _inherit(node: Node, scope: _Scope) -> Node:
    """The node with the `frozen`, `lr_scale` and `share` of the block node around it."""
    changes: dict[str, Any] = {"frozen": True} if scope.frozen else {}
    if scope.lr_scale != 1:
        changes["lr_scale"] = node.lr_scale * scope.lr_scale
    if scope.shared_prefix is not None:
        changes["share"] = scope.shared_prefix + node.name.removeprefix(scope.prefix)
        if node.op:
            changes |= {"init": None, "mask": None}
    return node.replace(**changes) if changes else node


def _prefixes(node: Node, index: int) -> tuple[str, str | None]:
    """The prefix of the names in one repeat, and that of the nodes whose arrays they share."""
    folder = f"/{index}/" if "repeat" in node.model_fields_set else "/"
    if isinstance(node.share, str):
        return node.name + folder, node.share + folder
    return node.name + folder, f"{node.name}/0/" if node.share and index else None


def _argument_problems(node: Node, block: Block) -> Iterator[Problem]:
    known = [*block.params, *block.defaults]
    unknown = [key for key in node.arguments if key not in (*known, "lr_scale")]
    for key in unknown:
        advice = suggest_key(key, [*known, "inputs", "repeat", "share", "frozen", "lr_scale"])
        yield Problem((key,), f"the block {node.block!r} has no parameter {key!r}. {advice}")
    for key in block.params:
        if not (unknown or key in node.arguments or key in block.defaults):
            yield Problem((), f"the key {key!r} is missing: the block {node.block!r} needs it.")
    if len(node.inputs) != len(block.inputs):
        takes = f"the block {node.block!r} takes {counted(len(block.inputs), 'input')}"
        yield Problem(("inputs",), f"{takes}, {list(block.inputs)}, but gets {list(node.inputs)}.")


def _list_problems(spec: Spec) -> Iterator[Problem]:
    """Names that are used twice, and names that refer to nothing."""
    yield from (each.under("nodes") for each in _name_problems(spec.nodes, spec.inputs, spec))
    for name, block in spec.blocks.items():
        for problem in _name_problems(block.nodes, block.inputs, spec):
            yield problem.under("blocks", name, "nodes")


def _least_node_counts(spec: Spec) -> dict[str, int]:
    """The fewest nodes that one repeat of each block can have. Refuses endless nesting."""
    sizes: dict[str, int] = {}
    for name in _innermost_first(spec):
        sizes[name] = sum(
            sizes.get(node.block, 1) * (node.repeat if isinstance(node.repeat, int) else 1)
            for node in spec.blocks[name].nodes
        )
    return sizes


def _name_problems(nodes: Sequence[Node], inputs: Collection[str], spec: Spec) -> Iterator[Problem]:
    known = {*inputs, *(node.name for node in nodes)}
    block_nodes = {node.name for node in nodes if node.block}
    taken = set(inputs)
    for position, node in enumerate(nodes):
        if node.name in taken:
            yield Problem((position, "name"), duplicate_name(node.name), node.name)
        taken.add(node.name)
        if node.block and node.block not in spec.blocks:
            message = f"unknown block {node.block!r}. {suggest(node.block, spec.blocks)}"
            yield Problem((position, "block"), message, node.name)
        for place, name in enumerate(node.inputs):
            # What lies inside a block is known only once that is expanded.
            if name not in known and name.partition("/")[0] not in block_nodes:
                message = unknown_input(name, known - {node.name})
                yield Problem((position, "inputs", place), message, node.name)


def _innermost_first(spec: Spec) -> list[str]:
    """The blocks, each after those that it contains."""
    uses = {
        name: [node.block for node in block.nodes if node.block in spec.blocks]
        for name, block in spec.blocks.items()
    }
    try:
        order = list(TopologicalSorter(uses).static_order())
    except CycleError as error:
        loop = error.args[1][::-1]
        message = f"the block contains itself: {' -> '.join(loop)}. Use 'repeat'."
        raise InvalidSpec([Problem(("blocks", loop[0]), message)], spec.file) from None
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = 1 + max((depths[inner] for inner in uses[name]), default=0)
    if (depth := max(depths.values(), default=0)) > MAX_NESTING:
        message = f"blocks are nested {depth} deep here, and the limit is {MAX_NESTING}."
        outermost = max(depths, key=depths.__getitem__)
        raise InvalidSpec([Problem(("blocks", outermost), message)], spec.file)
    return order
