"""A segment of the Plan, laid out in memory as the native step loop reads it."""

from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphnet.codegen.llvm.calls import Rounds
from graphnet.codegen.llvm.library import Recipe, compiled
from graphnet.codegen.llvm.step_loop import CALL, JOB
from graphnet.collector import collector_paused
from graphnet.runtime.arguments import ArgumentTable
from graphnet.runtime.cpu.pool import pool
from graphnet.runtime.memory import Memory


class Job:
    """`run()` makes a step for each record, and returns how many the guard let through."""

    @collector_paused()
    def __init__(
        self, rounds: Rounds, memory: Memory, scratch: NDArray[Any], steps: NDArray[np.void]
    ):
        """Compiles the kernels of `rounds`. `scratch` has a row for each thread."""
        self._scratch, threads = scratch, len(scratch)
        calls = [call for each in rounds for call in each]
        self._kernels = compiled(recipe for call in calls for recipe in call.recipes)
        arguments = [
            self._kernels[argument].address if isinstance(argument, Recipe) else argument
            for call in calls
            for argument in call.arguments
        ]
        self.arguments = ArgumentTable(arguments, memory.address, threads)
        starts = accumulate((len(call.arguments) for call in calls), initial=0)
        self._calls = np.array(
            [(self._kernels[call.recipe].address, next(starts), call.team) for call in calls], CALL
        )
        self._rounds = np.array(list(accumulate(map(len, rounds), initial=0)), np.int64)

        self._record = np.zeros((), JOB)
        self._set(calls=self._calls.ctypes.data)
        self._set(rounds=self._rounds.ctypes.data, round_count=len(rounds))
        self._set(arguments=self.arguments.values.ctypes.data, argument_count=len(arguments))
        self._set(scratch=scratch.ctypes.data, scratch_bytes=scratch[0].nbytes)
        self._set(threads=threads, pool=pool().address)
        self.set_steps(steps)
        self.run = pool().runner(self._record.ctypes.data, threads)

    def set_steps(self, steps: NDArray[np.void]) -> None:
        self._steps = steps
        self._set(steps=steps.ctypes.data, step_words=steps.itemsize // 8, step_count=len(steps))

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._record[name] = value
