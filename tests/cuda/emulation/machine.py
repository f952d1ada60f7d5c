"""The emulated GPU: its memory, its streams, and what a capture refuses."""

import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tests.cuda.emulation.compiler import runtime

_MARGIN = 512  # bytes on each side of an allocation, and its alignment
_POISON = 0xFF  # NaN as a float, and -1 as an integer


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


@dataclass
class Machine:
    capacity: int = 2**33  # bytes
    used: int = 0
    has_driver: bool = True
    backward: bool = False  # the order in which threads run; it turns at every launch
    counts: Counter = field(default_factory=Counter)
    overruns: list = field(default_factory=list)
    math_modes: set = field(default_factory=set)


machine = Machine()


def reset():
    vars(machine).update(vars(Machine(used=machine.used)))


class Allocation:
    """Starts as poison, between margins that must stay so."""

    def __init__(self, size):
        refuse_in_capture("an allocation, which the graph would not keep alive")
        if machine.used + size > machine.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        machine.used += size
        # A large workspace is never touched, so it need not cost any pages.
        block = np.empty(size + 3 * _MARGIN, np.uint8)
        start = _MARGIN + -block.ctypes.data % _MARGIN
        margins = block[:start], block[start + size :]
        self.bytes = block[start : start + size]
        for part in (*margins, self.bytes[: 2**24]):
            part[...] = _POISON
        runtime().allocated(self.bytes.ctypes.data, size)
        weakref.finalize(self, _free, self.bytes, margins).atexit = False


def _free(memory, margins):
    machine.used -= len(memory)
    runtime().freed(memory.ctypes.data)
    if any((margin != _POISON).any() for margin in margins):
        machine.overruns.append(f"a write outside an allocation of {len(memory)} bytes")


_streams = weakref.WeakValueDictionary()  # by pointer


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.non_blocking, self.captured = 0 if null else id(self), non_blocking, None
        _streams[self.ptr] = self

    @staticmethod
    def at(pointer):
        return _streams[pointer]

    def __enter__(self):
        _local.streams.append(self)
        return self

    def __exit__(self, *_):
        _local.streams.pop()

    def begin_capture(self):
        if not self.ptr or self.captured is not None:
            raise CUDARuntimeError("cudaErrorStreamCaptureUnsupported")
        self.captured = []
        _local.capturing = self

    def end_capture(self):
        if self.captured is None:
            raise CUDARuntimeError("cudaErrorIllegalState")
        graph, self.captured, _local.capturing = Graph(self.captured), None, None
        machine.counts["captures"] += 1
        return graph

    def synchronize(self):
        wait()

    def queue(self, work):
        """`work` must hold addresses and no arrays, since a graph keeps nothing alive."""
        if self.captured is None:
            refuse_in_capture("work on another stream, which the graph would lack")
            work()
        else:
            self.captured.append(work)


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream=None):
        refuse_in_capture("the launch of a graph")
        machine.counts["graph launches"] += 1
        for work in self._work:
            work()


_NULL = Stream(null=True)


class _Local(threading.local):
    def __init__(self):
        self.streams, self.capturing = [_NULL], None


_local = _Local()


def get_current_stream():
    return _local.streams[-1]


def is_capturing():
    return _local.capturing is not None


def refuse_in_capture(what):
    if is_capturing():
        raise CUDARuntimeError(f"cudaErrorStreamCaptureUnsupported: {what}")


def wait():
    refuse_in_capture("waiting for the device")
    machine.counts["waits"] += 1
