"""Gives each buffer pages of its own, between two that no code may touch."""

import ctypes
import mmap
from contextlib import ExitStack, contextmanager
from math import prod
from unittest.mock import patch

import numpy as np

from graphnet.runtime import backend, memory
from graphnet.runtime.cpu import native
from graphnet.runtime.memory import SLACK
from graphnet.schedule.memory import Buffer, Space, plan_memory

_WALL = 256 * mmap.PAGESIZE  # so thick that no stride leaps over it
_CANARY = 0xFF  # As a float it is NaN, so to use what lies in the slack spoils the result.
_PROT_NONE = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Guards:
    """A buffer seldom fills its pages, so it touches one wall, and canaries fill the rest."""

    def __init__(self, at_start):
        self._at_start = at_start
        self._canaries = []

    def zeros(self, shape, dtype, slack=SLACK):
        size = prod(shape) * np.dtype(dtype).itemsize
        room = size + slack + -(size + slack) % mmap.PAGESIZE
        block = np.frombuffer(mmap.mmap(-1, room + 2 * _WALL, mmap.MAP_PRIVATE), np.uint8)
        for wall in (block[:_WALL], block[-_WALL:]):
            assert _mprotect(wall.ctypes.data, _WALL, _PROT_NONE) == 0
        start = _WALL if self._at_start else _WALL + room - slack - size
        for canary in (block[_WALL:start], block[start + size : -_WALL]):
            canary[:] = _CANARY
            self._canaries.append(canary)
        return block[start : start + size].view(dtype).reshape(shape)

    def users(self, values, slack=0):
        """A copy that nothing may write to, with no slack unless it is asked for."""
        array = self.zeros(values.shape, values.dtype, slack)
        array[...] = values
        array.flags.writeable = False
        skipped = array.ctypes.data % mmap.PAGESIZE
        assert _mprotect(array.ctypes.data - skipped, skipped + array.nbytes, mmap.PROT_READ) == 0
        return array

    def check(self):
        assert all((canary == _CANARY).all() for canary in self._canaries), (
            "a canary was overwritten"
        )


@contextmanager
def guarded(at_start, splits_arena):
    """With `splits_arena`, no two tensors share bytes; without, they lie as they were planned."""
    guards = Guards(at_start)

    def plan_apart(schedule, capacity):
        plan = plan_memory(schedule, capacity)
        for tensor, buffer in plan.buffers.items():
            if buffer.block.space is Space.WORK:
                plan.buffers[tensor] = Buffer.whole(Space.WORK, tensor, buffer.size, buffer.dtype)
        return plan

    with ExitStack() as patches:
        for module in (backend, memory, native):
            patches.enter_context(patch.object(module, "aligned_zeros", guards.zeros))
        if splits_arena:
            patches.enter_context(patch.object(memory, "plan_memory", plan_apart))
        yield guards
    guards.check()
