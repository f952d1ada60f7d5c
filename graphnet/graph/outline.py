"""What can be said of a spec's lists of nodes before any block is expanded."""

from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from graphnet.errors import suggest
from graphnet.spec import InvalidSpec, Node, Problem, Spec

MAX_NESTING = 32


def list_problems(spec: Spec) -> Iterator[Problem]:
    """Names that are used twice, and names that stand for nothing."""
    yield from (each.under("nodes") for each in _name_problems(spec.nodes, spec.inputs, spec))
    for name, block in spec.blocks.items():
        for problem in _name_problems(block.nodes, block.inputs, spec):
            yield problem.under("blocks", name, "nodes")


def least_sizes(spec: Spec) -> dict[str, int]:
    """The fewest nodes that one repeat of each block can have. Refuses endless nesting."""
    sizes: dict[str, int] = {}
    for name in _innermost_first(spec):
        sizes[name] = sum(
            sizes.get(node.block, 1) * (node.repeat if isinstance(node.repeat, int) else 1)
            for node in spec.blocks[name].nodes
        )
    return sizes


def unknown_input(name: str, known: Collection[str]) -> str:
    return f"there is no input or node {name!r}. {suggest(name, known)}"


def duplicate_name(name: str) -> str:
    return f"the name {name!r} is already taken. Give each input and node its own."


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
