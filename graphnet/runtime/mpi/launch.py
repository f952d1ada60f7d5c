"""Finds the ranks: those of a caller's communicator, or those that a launcher has started."""

import os
import sys
from functools import cache

from graphnet.errors import BackendError
from graphnet.runtime.mpi.communicator import MpiRanks
from graphnet.runtime.ranks import ALONE, Ranks

# Where launchers state the number of ranks: Open MPI; MPICH and Intel MPI; Slurm's srun.
_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def ranks_of_communicator(comm: object) -> Ranks:
    mpi = sys.modules.get("mpi4py.MPI")
    if not (mpi and isinstance(comm, mpi.Intracomm) and comm):
        raise BackendError(
            f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, not {comm!r:.60}."
        )
    if comm.size == 1:
        return ALONE
    if comm.Get_attr(_key()) is None:  # All models on a communicator share one.
        comm.Set_attr(_key(), MpiRanks(comm))
    ranks: Ranks = comm.Get_attr(_key())
    return ranks


def launched_ranks() -> Ranks:
    """All the processes that mpiexec or srun started along with this one."""
    variable = next((name for name in _VARIABLES if name in os.environ), "")
    size = os.environ.get(variable, "")
    if not size.isdigit() or int(size) < 2:
        return ALONE
    situation = f"this is one of {size} processes (says {variable}), which would each work alone"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second, if it finds no MPI library.
        raise BackendError(
            f"{situation}: MPI cannot be loaded ({str(error).splitlines()[0]}). "
            "Run pip install 'graphnet-compiler[mpi]'."
        ) from error
    if MPI.COMM_WORLD.size != int(size):
        raise BackendError(
            f"{situation}: {MPI.get_vendor()[0]} finds only {MPI.COMM_WORLD.size}. Start them "
            "with that library's own mpiexec, or with srun --mpi=pmi2 or --mpi=pmix."
        )
    return ranks_of_communicator(MPI.COMM_WORLD)


@cache
def _key() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval()
