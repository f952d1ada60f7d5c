"""Stands in for `cupy.cuda.nccl` and `cupy.cuda.Device`, after CuPy 14.3, over MPI."""

import ctypes
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI

from tests.cuda.emulation import cupy, emulated_gpu
from tests.cuda.emulation.compiler import runtime
from tests.cuda.emulation.machine import Stream, machine

_NAME = b"u" * 128
_CONSTANTS = {"NCCL_SUM": 0, "NCCL_MAX": 2, "NCCL_FLOAT32": 7, "NCCL_FLOAT64": 8}


class Device:
    current = None

    def __init__(self, device):
        self.id, self.pci_bus_id = device, f"0000:{device:02x}:00.0"

    def use(self):
        Device.current = self.id


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        world = MPI.COMM_WORLD
        assert (ndev, commId, rank) == (world.size, _NAME, world.rank)
        assert len(set(world.allgather(Device.current)) - {None}) == ndev, "duplicate GPU"

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        dtype = np.dtype({7: np.float32, 8: np.float64}[datatype])
        size = count * dtype.itemsize
        assert sendbuf == recvbuf and runtime().holds(recvbuf, size)
        values = np.frombuffer((ctypes.c_char * size).from_address(recvbuf), dtype)
        combine = {0: MPI.SUM, 2: MPI.MAX}[op]
        machine.counts["all-reduces"] += 1
        Stream.at(stream).queue(lambda: MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, values, combine))


@contextmanager
def emulated_gpus(count, has_nccl=True):
    nccl = SimpleNamespace(available=has_nccl)
    if has_nccl:
        vars(nccl).update(_CONSTANTS, NcclCommunicator=NcclCommunicator)
        nccl.get_unique_id = lambda: _NAME * (MPI.COMM_WORLD.rank == 0)
    with emulated_gpu() as gpu, pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy.cuda.nccl", nccl)
        patch.setattr(cupy.cuda, "Device", Device, raising=False)
        patch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: count)
        yield gpu
