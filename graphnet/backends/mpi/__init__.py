"""Shares each batch's rows among the ranks of an MPI job. mpi4py loads on first use."""

from graphnet.backends.mpi.communicator import MpiRanks
from graphnet.backends.mpi.executable import SharedExecutable
from graphnet.backends.mpi.launch import launched_ranks, ranks_of

__all__ = ["MpiRanks", "SharedExecutable", "launched_ranks", "ranks_of"]
