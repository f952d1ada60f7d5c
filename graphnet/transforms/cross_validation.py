"""The loss of an ensemble's members on the rows that they hold out, as a program."""

import numpy as np
from numpy.typing import NDArray

from graphnet import math
from graphnet.graph import Graph, trace
from graphnet.graph.losses import cross_validated
from graphnet.ir import ROWS, Tensor, attributed_to, constant
from graphnet.transforms.index_checks import with_index_checks
from graphnet.transforms.objective import LOSS, BatchFormat, holds_out, loss_term
from graphnet.transforms.program import Program

TEMPERATURES = 2 ** (np.arange(-20, 31) / 10)  # from 1/4 to 8


def lower_cross_validation(graph: Graph, batch_format: BatchFormat) -> Program:
    """For each cross-validated ensemble, sums over the rows of their held-out loss.

    `loss/NODE` has one for each of its `temperatures`. At temperature 1, `members/NODE` has one for
    each member, and `squares/NODE` sums the squares.
    """
    traced = trace(graph, training=False)
    results: dict[str, Tensor] = {}
    with attributed_to(LOSS):
        for node, losses in cross_validated(graph).items():
            votes, choices = traced.values[graph[node].inputs[0]], temperatures(graph, node)
            is_held = holds_out(votes.dims[0])
            scaled = math.where(is_held[..., None], votes, 0).sum(1)[:, None] / choices[:, None]
            by_row = constant(0)
            for term in (loss_term(graph, traced, batch_format, loss, scaled) for loss in losses):
                by_row += (term.values * term.weight).reshape(ROWS, len(choices), -1).mean(-1)
            plain = by_row[:, choices.tolist().index(1)]
            results[f"loss/{node}"] = by_row.sum(0)
            results[f"members/{node}"] = math.where(is_held, plain, 0).sum(0)
            results[f"squares/{node}"] = (plain * plain).sum(0)
    return with_index_checks(Program(results, fixes_arrays=True), traced)


def temperatures(graph: Graph, node: str) -> NDArray[np.float64]:
    """Those that the ensemble may take. Only logits are calibrated."""
    tasks = {loss.plugin.task for loss in cross_validated(graph)[node]}
    return TEMPERATURES if tasks <= {"classes", "binary"} else np.ones(1)
