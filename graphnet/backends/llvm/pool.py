"""The worker threads. There is one pool in a process, and it runs one job at a time."""

import ctypes
import os
import threading
from functools import cache

import numpy as np

from graphnet.backends.llvm.module import Module
from graphnet.backends.llvm.runtime import LINE_WORDS, runtime_functions
from graphnet.backends.llvm.target import host_target
from graphnet.backends.memory import aligned_zeros

MAX_THREADS = 256

# Calls through these release the GIL.
_Lead = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_Serve = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))


class _Pool:
    def __init__(self) -> None:
        self._module = Module(runtime_functions(host_target()), host_target())
        self._lines = aligned_zeros((MAX_THREADS, LINE_WORDS), np.int64)
        self.address = self._lines.ctypes.data
        self._lead = _Lead(self._module.address("lead"))
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        # Workers run this code and read these lines until the process ends, even during shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def run(self, job: int, threads: int) -> int:
        """Runs the job at an address, and returns how many frames it completed."""
        if threads == 1:
            return int(self._lead(job))
        with self._busy:
            while self._threads < threads:
                self._hire()
            return int(self._lead(job))

    def _hire(self) -> None:
        number = self._threads
        self._lines[number, 1] = lock = _new_lock()
        ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)  # so that sleep blocks
        arguments = (self._lines[number].ctypes.data, number)
        serve = _Serve(self._module.address("serve"))
        threading.Thread(target=serve, args=arguments, name="graphnet", daemon=True).start()
        self._threads += 1

    def _reset(self) -> None:
        """A forked child has none of its parent's threads."""
        self._lines[...] = 0
        self._threads = 1
        self._busy = threading.Lock()


@cache
def pool() -> _Pool:
    return _Pool()
