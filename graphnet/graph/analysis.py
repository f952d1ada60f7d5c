"""Everything that tracing finds out about a graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from graphnet.errors import PluginError, suggest
from graphnet.graph.indices import index_bounds, signed_inputs
from graphnet.graph.inits import resolve_arrays, resolve_masks, setting_problems
from graphnet.graph.losses import Target, data_targets, loss_problems
from graphnet.graph.requirements import Requirement, size_requirements
from graphnet.graph.topology import Topology
from graphnet.graph.tracing import Trace, trace
from graphnet.ir import Dims, ancestors, describe
from graphnet.ir.sizes import size_names, typical
from graphnet.plugin import Declaration
from graphnet.spec import Problem
from graphnet.spec.problems import refuse

_MOST_WITHIN_AN_OP = 2**40  # numbers in a row. Windows take no memory, so this is generous.


@dataclass(frozen=True)
class Analysis:
    """The results of tracing. `Graph` has a documented property for each."""

    shapes: dict[str, Dims]
    targets: dict[str, Target]
    arrays: dict[str, Declaration]
    fixed_masks: dict[str, NDArray[np.bool_]]
    min_rows: dict[str, int]
    index_bounds: dict[str, NDArray[np.float64]]
    requirements: list[Requirement]
    signed_inputs: frozenset[str]
    nodes_with_arrays: frozenset[str]  # their own or shared


def analyse(graph: Topology) -> Analysis:
    """Traces the graph in both modes, and raises a SpecError for anything that does not fit."""
    training, inference = trace(graph, True), trace(graph, False)
    _check_modes_agree(graph, training, inference)
    refuse(_size_problems(graph, training), graph.file)
    refuse(chain(_array_problems(graph, training), loss_problems(graph, training)), graph.file)
    return Analysis(
        shapes={name: value.dims for name, value in training.values.items()},
        targets=data_targets(graph, training),
        arrays=resolve_arrays(graph, training.table),
        fixed_masks=resolve_masks(graph, training.table),
        min_rows={
            name: ctx.min_rows for name, ctx in training.contexts.items() if ctx.min_rows > 1
        },
        index_bounds=index_bounds(graph, inference),
        requirements=size_requirements([*training.values.values(), *inference.values.values()]),
        signed_inputs=signed_inputs(inference),
        nodes_with_arrays=frozenset(name for name, has in training.table.declared.items() if has),
    )


def _check_modes_agree(graph: Topology, training: Trace, inference: Trace) -> None:
    for node in graph.nodes:
        arrays, needed = (each.table.declared[node.name].keys() for each in (training, inference))
        if training.values[node.name].dims != inference.values[node.name].dims or needed - arrays:
            raise PluginError(
                f"op {node.op!r} of node {node.name!r} must have the same shape and arrays in "
                "training as at inference"
            )


def _size_problems(graph: Topology, traced: Trace) -> Iterator[Problem]:
    """Unknown named sizes, and values within an op, such as its windows, that are too large."""
    known = size_names(size for given in graph.inputs.values() for size in given.dims)
    for x in ancestors(traced.values.values()):
        if unknown := size_names([*x.dims, x.attrs["size"] if x.op == "size" else 0]) - known:
            advice = suggest(min(unknown), known)
            yield graph.problem(x.origin, f"no input has the size {min(unknown)!r}. {advice}")
            return
        if typical(x.row_size, 1) > _MOST_WITHIN_AN_OP:
            limit = f"over the limit of {_MOST_WITHIN_AN_OP:,} numbers"
            yield graph.problem(x.origin, f"it would work on {describe(x.dims)}, {limit}.")


def _array_problems(graph: Topology, traced: Trace) -> Iterator[Problem]:
    for node in graph.nodes:
        yield from traced.table.problems(node)
        yield from setting_problems(graph, node, traced.table)
