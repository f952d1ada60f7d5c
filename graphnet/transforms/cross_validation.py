"""The loss of an ensemble's members on the rows that they hold out, as a program."""

import numpy as np
from numpy.typing import NDArray

from graphnet import math
from graphnet.graph import Graph, trace
from graphnet.graph.losses import cross_validated
from graphnet.ir import Tensor, attributed_to, constant
from graphnet.transforms.checks import with_index_checks
from graphnet.transforms.objective import LOSS, Feed, holds_out, loss_term
from graphnet.transforms.program import Program

# From 0.66 to 8. Few rows that are all answered rightly must not make a model much surer.
TEMPERATURES = 2 ** (np.arange(-6, 31) / 10)


def lower_cross_validation(graph: Graph, feed: Feed) -> Program:
    """`loss/NODE` is each cross-validated ensemble's loss, at each of its `temperatures`."""
    traced = trace(graph, training=False)
    results: dict[str, Tensor] = {}
    with attributed_to(LOSS):
        for node, losses in cross_validated(graph).items():
            members = traced.values[graph[node].inputs[0]].with_rows()
            held_out = math.where(holds_out(members.dims[0])[..., None], members, 0).sum(1)
            scaled = held_out[:, None] / temperatures(graph, node)[:, None]
            total = constant(0)
            for term in (loss_term(graph, traced, feed, loss, scaled) for loss in losses):
                total += (term.values * term.weight).mean((0, *range(2, term.values.ndim)))
            results[f"loss/{node}"] = total
    return with_index_checks(Program(results, fixes_arrays=True), traced)


def temperatures(graph: Graph, node: str) -> NDArray[np.float64]:
    """Those that the ensemble may take. Only logits are calibrated."""
    tasks = {loss.plugin.task for loss in cross_validated(graph)[node]}
    return TEMPERATURES if tasks <= {"classes", "binary"} else np.ones(1)
