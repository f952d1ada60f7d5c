"""The worker threads. There is one pool in a process, and it runs one job at a time."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache, partial

from graphnet.codegen.llvm.module import Module
from graphnet.codegen.llvm.step_loop import CLOSED, FIRST_SEAT, MAX_THREADS, SEAT, runtime_functions
from graphnet.codegen.llvm.target import host_target
from graphnet.runtime.memory import aligned_zeros

# Calls through these release the GIL.
_Lead = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_Serve = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))


class _Pool:
    def __init__(self) -> None:
        self._module = Module(runtime_functions(host_target()), host_target())
        self._lines = aligned_zeros((FIRST_SEAT + MAX_THREADS,), SEAT)
        self.address = self._lines.ctypes.data
        self._lead = _Lead(self._module.address("lead"))
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        # Workers run this code and read these lines until the process ends, even during shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def runner(self, job: int, threads: int) -> Callable[[], int]:
        """A function that runs the job at an address, and returns how many frames it completed."""
        lead: Callable[[], int] = partial(self._lead, ctypes.c_void_p(job))

        def with_workers() -> int:
            with self._busy:
                while self._threads < threads:
                    self._hire()
                return lead()

        return lead if threads == 1 else with_workers

    def _hire(self) -> None:
        number = self._threads
        self._lines["lock"][FIRST_SEAT + number] = lock = _new_lock()
        ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)  # so that sleep blocks
        arguments = (self.address, number)
        serve = _Serve(self._module.address("serve"))
        threading.Thread(target=serve, args=arguments, name="graphnet", daemon=True).start()
        self._threads += 1

    def _reset(self) -> None:
        """A forked child has none of its parent's threads."""
        self._lines["claim"] = [0] * FIRST_SEAT + [CLOSED] * MAX_THREADS
        self._threads = 1
        self._busy = threading.Lock()


@cache
def pool() -> _Pool:
    return _Pool()
