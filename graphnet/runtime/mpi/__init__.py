"""Shares each batch's rows among the ranks of an MPI job. mpi4py loads on first use."""

from graphnet.runtime.mpi.communicator import MpiRanks
from graphnet.runtime.mpi.executable import SharedExecutable
from graphnet.runtime.mpi.launch import launched_ranks, ranks_of_communicator

__all__ = ["MpiRanks", "SharedExecutable", "launched_ranks", "ranks_of_communicator"]
