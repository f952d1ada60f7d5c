"""Residual blocks: branches of a sum that a constant can stand in for."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

import graphnet as gn
from graphnet_passes.statistics import moments_of
from graphnet_passes.structure import tied_nodes


class Block(NamedTuple):
    sum: str  # the `add` node
    branch: str  # its input
    nodes: frozenset[str]  # those that serve nothing but that input


def find_blocks(graph: gn.Graph) -> list[Block]:
    """Of each sum of two values of one shape, the longer branch."""
    tied, blocks = tied_nodes(graph), []
    for node in graph.nodes:
        is_pair = node.op == "add" and len(set(node.inputs)) == len(node.inputs) == 2
        if is_pair and len({graph.shapes[name] for name in node.inputs}) == 1:
            branches = [Block(node.name, x, _exclusive(graph, node.name, x)) for x in node.inputs]
            blocks.append(max(branches, key=lambda block: len(block.nodes)))
    return [block for block in blocks if block.nodes and tied.isdisjoint(block.nodes)]


def depends_only_on(graph: gn.Graph, block: Block, layers: Collection[str]) -> bool:
    """Whether all that enters the block passes through `layers`, which lie within it."""
    reached = {block.branch}
    for node in reversed(graph.nodes):
        if node.name in reached and node.name not in layers:
            reached.update(node.inputs)
    return block.nodes >= {*reached, *layers}


def without_blocks(model: gn.Model, blocks: Sequence[Block], rows: gn.Dataset) -> gn.Model:
    """Each branch becomes a learned vector, which starts at its mean over `rows`."""
    if not blocks:
        return model
    graph, spec = model.layers, model.spec
    means = moments_of(model, rows, [block.branch for block in blocks])
    constants = {
        name: gn.Node(name=name, op="parameter", inputs=(), shape=graph.shapes[name][-1:])
        for name in means
    }
    needed, nodes = set[str](), list[gn.Node]()
    for node in (constants.get(node.name, node) for node in reversed(graph.nodes)):
        if node.name in needed or graph.is_output(node.name):
            needed.update(node.inputs)
            nodes.insert(0, node)
    values = {f"{name}.value": np.asarray(means[name].mean) for name in needed & means.keys()}
    return model.rebuild(spec.replace(nodes=nodes), values)


def _exclusive(graph: gn.Graph, reader: str, source: str) -> frozenset[str]:
    found: set[str] = set()
    for name in (node.name for node in reversed(graph.nodes)):
        readers = {each.name for each in graph.readers(name)}
        is_inside = readers == {reader} if name == source else readers and readers <= found
        if is_inside and not graph.is_output(name):
            found.add(name)
    return frozenset(found)
