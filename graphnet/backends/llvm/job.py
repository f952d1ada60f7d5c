"""Kernel calls laid out in memory, as the native step loop reads them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.backends.llvm.barriers import Call, with_barriers
from graphnet.backends.llvm.library import compiled
from graphnet.backends.llvm.pool import pool
from graphnet.backends.llvm.runtime import CALL, JOB


class Job:
    def __init__(self, calls: Sequence[Call], scratch: NDArray[Any], frames: NDArray[np.void]):
        """`scratch` has a row for each thread."""
        self._threads, self._scratch, self._pool = len(scratch), scratch, pool()
        placed = with_barriers(calls, self._threads)
        self._kernels = compiled(call.recipe for _, call in placed)
        self._arguments = np.array([n for _, call in placed for n in call.arguments], np.int64)
        sizes = (len(call.arguments) * self._arguments.itemsize for _, call in placed)
        tables = accumulate(sizes, initial=self._arguments.ctypes.data)
        self._calls = np.array(
            [
                (self._kernels[call.recipe].address, table, call.recipe.setting.team, waits)
                for (waits, call), table in zip(placed, tables, strict=False)
            ],
            CALL,
        )
        self._record = np.zeros((), JOB)
        self._address = self._record.ctypes.data
        self._set(calls=self._calls.ctypes.data, call_count=len(placed))
        self._set(scratch=scratch.ctypes.data, scratch_bytes=scratch[0].nbytes)
        self._set(threads=self._threads, pool=self._pool.address)
        self.aim_at(frames)

    def aim_at(self, frames: NDArray[np.void]) -> None:
        self._frames = frames
        self._set(frames=frames.ctypes.data, frame_count=len(frames))

    def run(self) -> int:
        """Returns how many frames it completed."""
        return self._pool.run(self._address, self._threads)

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._record[name] = value
