"""Finds the entries of each input that are used as indices, so that data can be checked."""

import numpy as np
from numpy.typing import NDArray

from graphnet.graph.topology import Topology
from graphnet.graph.tracing import Trace
from graphnet.ir import Kind, Tensor, is_named
from graphnet.spec.problems import refuse

MAX_INDEX_ROW = 2**22  # The most numbers in a row of such an input: each gets its own bound.


def index_bounds(graph: Topology, traced: Trace) -> dict[str, NDArray[np.float64]]:
    """For each input that holds indices, the number that each entry must stay below."""
    bounds: dict[Tensor, NDArray[np.float64]] = {}
    for indices, size in (pair for ctx in traced.contexts.values() for pair in ctx.index_limits):
        if not is_checked_in_data(indices):
            continue
        x, views = _behind_views(indices)
        if is_named(x.dims):  # One bound serves all its entries.
            bounds[x] = np.minimum(bounds.get(x, np.inf), np.full(1, size))
            continue
        if x.row_size > MAX_INDEX_ROW:
            message = f"a row with indices may hold {MAX_INDEX_ROW:,} numbers, not {x.row_size:,}."
            refuse([graph.problem(x.origin, message, "shape")], graph.file)
        by_column, columns = (
            bounds.setdefault(x, np.full(x.row_size, np.inf)),
            _positions_read(x, views),
        )
        by_column[columns] = np.minimum(by_column[columns], size)
    return {
        x.origin: each if is_named(x.dims) else each.reshape(x.dims) for x, each in bounds.items()
    }


def signed_inputs(traced: Trace) -> frozenset[str]:
    """The inputs all of whose indices may be negative."""
    signed: dict[str, bool] = {}
    for ctx in traced.contexts.values():
        for indices in (each for each, _ in ctx.index_limits if is_checked_in_data(each)):
            name = _behind_views(indices)[0].origin
            signed[name] = signed.get(name, True) and indices in ctx.signed_indices
    return frozenset(name for name, is_signed in signed.items() if is_signed)


def is_checked_in_data(indices: Tensor) -> bool:
    """Whether indices come straight from an input. The program checks any others as it runs."""
    x, views = _behind_views(indices)
    return x.op == "input" and not (indices.loop or (views and is_named(x.dims)))


def _behind_views(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The tensor that `x` is a view of, and the views that lead from it to `x`."""
    views: list[Tensor] = []
    while x.kind is Kind.VIEW:
        views.append(x)
        [x] = x.operands
    return x, views[::-1]


def _positions_read(x: Tensor, views: list[Tensor]) -> NDArray[np.intp]:
    """The flat positions in a row of `x` that the views read."""
    columns = np.arange(x.row_size).reshape(1, *x.dims)
    for view in views:
        assert view.primitive.compute is not None
        columns = view.primitive.compute(np, columns, **view.attrs)
    return columns.ravel()
