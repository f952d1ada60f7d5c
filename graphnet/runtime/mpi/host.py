"""How the ranks on one host divide its cores and GPUs."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING

from graphnet.errors import BackendError
from graphnet.runtime.gpu import load_cupy
from graphnet.system import affinity, keep_to_share, own_cores, usable_cores

if TYPE_CHECKING:
    from mpi4py import MPI


def divide_cores(everyone: MPI.Comm, host: MPI.Comm) -> None:
    """Gives every rank as many threads, so that work which each repeats has the same bits."""
    from threadpoolctl import threadpool_limits

    own = affinity()
    share = share_of_cores(own, host.allgather(own), usable_cores())
    keep_to_share(min(everyone.allgather(min(share, own_cores()))))
    threadpool_limits(own_cores())  # NumPy's BLAS, which passes use


def share_of_cores(own: Set[int], everyones: Sequence[Set[int]], usable: int) -> int:
    """One rank's cores. The sets are affinity masks, which a launcher may have made disjoint."""
    if usable < len(own):  # A container's quota, on which all of them draw.
        return max(1, usable // len(everyones))
    return max(1, len(own) // sum(not own.isdisjoint(mask) for mask in everyones))


def take_gpu(host: MPI.Comm) -> None:
    """A launcher may show each rank all of the host's GPUs, or only the one meant for it."""
    cuda = load_cupy().cuda
    device = cuda.Device(host.rank % cuda.runtime.getDeviceCount())
    if (found := len(set(host.allgather(device.pci_bus_id)))) < host.size:
        raise BackendError(
            f"each rank needs a GPU of its own, but the {host.size} ranks on this host find only "
            f"{found}. Start fewer ranks, or check CUDA_VISIBLE_DEVICES."
        )
    device.use()
