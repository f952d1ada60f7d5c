"""All-reduces buffers on the GPUs, without a trip through the hosts' memory."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from graphnet.errors import BackendError
from graphnet.ir import Array
from graphnet.runtime.gpu import load_cupy

if TYPE_CHECKING:
    from mpi4py import MPI


class Nccl:
    """Joins the ranks' current GPUs."""

    def __init__(self, comm: MPI.Intracomm):
        self._cuda, nccl = load_cupy().cuda, import_module("cupy.cuda.nccl")
        if not all(comm.allgather(nccl.available)):
            raise BackendError(
                "training on several GPUs needs NCCL, which CuPy cannot load. Run pip install "
                "nvidia-nccl-cu12, or nvidia-nccl-cu13 for CUDA 13."
            )
        name = comm.bcast(nccl.get_unique_id() if comm.rank == 0 else None)
        self._communicator = nccl.NcclCommunicator(comm.size, name, comm.rank)
        self._types = {"f": nccl.NCCL_FLOAT32, "d": nccl.NCCL_FLOAT64}
        self._operations = {"sum": nccl.NCCL_SUM, "max": nccl.NCCL_MAX}

    def all_reduce(self, buffer: Array, combine: str) -> None:
        """Queued on the current stream, behind the kernels that fill `buffer`."""
        address, stream = buffer.data.ptr, self._cuda.get_current_stream().ptr
        dtype, operation = self._types[buffer.dtype.char], self._operations[combine]
        self._communicator.allReduce(address, address, buffer.size, dtype, operation, stream)
