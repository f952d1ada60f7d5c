"""The all-reduce transform and the division of rows and cores. None of it needs MPI."""

import numpy as np
import pytest

import graphnet as gn
from graphnet.runtime.mpi.host import share_of_cores
from graphnet.runtime.mpi.shares import computed_by
from graphnet.runtime.ranks import DRY_RUN
from graphnet.schedule import Phase
from tests.mpi.scenarios import PLAIN, SPEC, X, Y


def all_reduces(spec):
    steps = gn.compile(spec, comm=DRY_RUN).schedule.kernels
    return [(step.phase, *step.shape) for step in steps if step.all_reduces]


def test_one_process_has_none():
    assert "all_reduce" not in repr(gn.compile(SPEC).schedule)


def test_the_loss_and_all_gradients_travel_in_one_buffer():
    assert all_reduces(PLAIN) == [(Phase.REVERSE, 5 * 12 + 12 * 3 + 3 + 1)]


def test_batch_norm_adds_two_rounds_forward_and_one_in_reverse():
    forward, reverse = [(Phase.FORWARD, 12)] * 2, [(Phase.REVERSE, 24), (Phase.REVERSE, 100)]
    assert all_reduces(SPEC) == forward + reverse


def test_parallel_branches_share_their_rounds():
    nodes = [
        {"name": "a", "op": "batch_norm"},
        {"name": "b", "op": "dense", "units": 5, "inputs": ["x"]},
        {"name": "c", "op": "batch_norm"},
        {"name": "sum", "op": "add", "inputs": ["a", "c"]},
    ]
    assert len(all_reduces(SPEC | {"nodes": nodes})) == len(all_reduces(SPEC))


def test_the_steps_can_be_compared_across_backends():
    assert gn.compare(gn.compile(PLAIN, comm=DRY_RUN), X, Y, show=False).agrees


def test_shares_differ_by_at_most_a_row():
    assert computed_by(np.array([7, 2]), 3).tolist() == [0, 0, 1, 1, 2, 2, 2, 1, 2]


@pytest.mark.parametrize(
    ("masks", "usable", "share"),
    [
        ([range(8)] * 3, 8, 2),
        ([range(4), range(4, 8)], 4, 4),  # bound to cores of their own
        ([range(8), range(8), range(8, 16), range(8, 16)], 8, 4),  # bound to sockets
        ([range(64)] * 2, 4, 2),  # under a quota
        ([range(2)] * 3, 2, 1),
    ],
)
def test_cores_are_divided(masks, usable, share):
    assert share_of_cores(set(masks[0]), list(map(set, masks)), usable) == share


def test_comm_must_be_a_communicator():
    with pytest.raises(gn.BackendError, match="comm must be an mpi4py communicator"):
        gn.compile(SPEC, comm="world")
