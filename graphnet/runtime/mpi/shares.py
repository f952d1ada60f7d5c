"""Which rank computes which rows of a batch, and which holds which rows of a large data set."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.runtime.executable import Inputs
from graphnet.runtime.mpi.communicator import MpiRanks

Rows = NDArray[np.int64]

LARGEST_REPLICATED = 2**28  # bytes. A larger data set is sharded: each rank reads its own block.
CHUNK_BYTES = 2**23  # that a rank receives at a time, of a larger one


def edges(rows: int | Rows, ranks: int) -> Rows:
    """Along a new last axis, where each rank's share starts, and where the last ends."""
    return np.multiply.outer(rows, np.arange(ranks + 1)) // ranks


def computed_by(sizes: Rows, ranks: int) -> Rows:
    """The rank for each row of consecutive batches."""
    return np.repeat(np.tile(np.arange(ranks), len(sizes)), np.diff(edges(sizes, ranks)).ravel())


def is_large(data: Inputs) -> bool:
    on_host = all(isinstance(array, np.ndarray) for array in data.values())
    return on_host and sum(array.nbytes for array in data.values()) > LARGEST_REPLICATED


class Shard:
    """A rank's block of a data set: the only rows that it reads.

    Batches are drawn from the whole set, as in one process, so ranks send each other the rows.
    """

    def __init__(self, data: Inputs, ranks: MpiRanks):
        self._ranks = ranks
        self._edges = edges(len(next(iter(data.values()))), ranks.size)
        self._start, stop = self._edges[ranks.rank : ranks.rank + 2]
        self._blocks = {name: array[self._start : stop] for name, array in data.items()}
        self._row_bytes = sum(array[:1].nbytes for array in data.values())

    def chunks(self, sizes: Rows) -> Iterator[tuple[slice, slice]]:
        """The steps whose rows are fetched at once, and where those lie in the order."""
        length = max(1, CHUNK_BYTES * self._ranks.size // (self._row_bytes * int(sizes.max())))
        starts = np.concatenate([[0], np.cumsum(sizes)])
        for first in range(0, len(sizes), length):
            last = min(first + length, len(sizes))
            yield slice(first, last), slice(starts[first], starts[last])

    def fetch(self, order: Rows, sizes: Rows) -> tuple[dict[str, NDArray[Any]], Rows]:
        """This rank's rows of those batches as they arrive, and the order that it needs."""
        ranks = self._ranks
        holders = np.searchsorted(self._edges, order, side="right") - 1
        users = computed_by(sizes, ranks.size)
        receivers, senders = users[holders == ranks.rank], holders[users == ranks.rank]
        outgoing = order[holders == ranks.rank][np.argsort(receivers, kind="stable")] - self._start
        sent, received = (
            np.bincount(x, minlength=ranks.size).tolist() for x in (receivers, senders)
        )
        arrived = {
            name: ranks.exchange(block[outgoing], sent, received)
            for name, block in self._blocks.items()
        }
        return arrived, np.argsort(np.argsort(senders, kind="stable"))
