"""Kernel calls laid out in memory, as the native step loop reads them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.llvm.library import compiled
from graphnet.codegen.llvm.step_loop import CALL, JOB
from graphnet.ir.collector import collector_paused
from graphnet.runtime.cpu.barriers import Call, with_barriers
from graphnet.runtime.cpu.pool import pool


class Job:
    """`run()` returns how many frames it completed."""

    @collector_paused()
    def __init__(self, calls: Sequence[Call], scratch: NDArray[Any], frames: NDArray[np.void]):
        """`scratch` has a row for each thread, and so has the table of arguments."""
        self._scratch, threads = scratch, len(scratch)
        placed = with_barriers(calls, threads)
        self._kernels = compiled(call.recipe for _, call in placed)
        starts = list(accumulate((len(call.arguments) for _, call in placed), initial=0))
        self._arguments = np.zeros((threads, starts[-1]), np.int64)
        self._calls = np.zeros(len(placed), CALL)
        self._readers = defaultdict(list)  # the arguments that point into each input
        for number, ((_, call), start) in enumerate(zip(placed, starts, strict=False)):
            self._calls[number] = self._kernels[call.recipe].address, start, call.team
            for column, argument in enumerate(call.arguments, start):
                self._arguments[:, column] = argument
            for position, name in call.inputs:
                self._readers[name].append(start + position)

        barriers = [number for number, (waits, _) in enumerate(placed) if waits]
        self._rounds = np.array([0, *barriers, len(placed)], np.int64)
        self._record = np.zeros((), JOB)
        self._set(calls=self._calls.ctypes.data)
        self._set(rounds=self._rounds.ctypes.data, round_count=len(barriers) + 1)
        self._set(arguments=self._arguments.ctypes.data, argument_count=starts[-1])
        self._set(scratch=scratch.ctypes.data, scratch_bytes=scratch[0].nbytes)
        workers = pool()
        self._set(threads=threads, pool=workers.address)
        self.aim_at(frames)
        self.run = workers.runner(self._record.ctypes.data, threads)

    def aim_at(self, frames: NDArray[np.void]) -> None:
        self._frames = frames
        self._set(frames=frames.ctypes.data, frame_count=len(frames))

    def move_input(self, name: str, distance: int) -> None:
        """Has kernels look for an input so many bytes further on."""
        for column in self._readers[name]:
            self._arguments[:, column] += distance

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._record[name] = value
