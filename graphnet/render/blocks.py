"""Finds a graph's blocks again from its names, since a saved model knows only plain nodes."""

from collections import defaultdict

from graphnet.graph import Graph
from graphnet.spec import Node


def find_blocks(graph: Graph) -> dict[str, list[Node]]:
    """The nodes of each outermost block. `stage/…` lie inside, and `stage` gives its value."""
    blocks = {name.partition("/")[0] for name in graph.shapes if "/" in name}
    blocks &= {node.name for node in graph.nodes}
    owners: dict[str, str] = {}
    members = defaultdict(list)
    for node in graph.nodes:
        owner: str | None = node.name.partition("/")[0]
        if owner not in blocks:  # What a pass has put behind a block's last node is named after it.
            owner = owners.get(node.inputs[0]) if node.inserted_by and node.inputs else None
        if owner:
            owners[node.name] = owner
            members[owner].append(node)
    return dict(members)


def repeats(block: str, nodes: list[Node]) -> list[list[Node]]:
    """Its nodes, repeat by repeat. The one that has taken the block's name is in the last."""
    numbered = defaultdict(list)
    for node in nodes:
        number, slash, _ = node.name.removeprefix(f"{block}/").partition("/")
        numbered[int(number) if slash and number.isdecimal() else -1].append(node)
    rest = numbered.pop(-1, [])
    *earlier, last = [numbered[number] for number in sorted(numbered)] or [[]]
    return [*earlier, last + rest]
